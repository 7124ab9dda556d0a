/* Loads a TorchScript file. The server explains those that are not PyTorch's at all. */
#include "script.h"

#include <stdio.h>
#include <string.h>

enum {
    PICKLE_MARK = 0x80 /* The first byte of what torch.save wrote before it used zip archives. */
};

static thal_status explain(const thal_host *host, const char *path, int first_byte,
                           const char *error)
{
    if (first_byte == PICKLE_MARK || strstr(error, "constants.pkl"))
        return host->fail(
            THAL_INVALID_ARG,
            "'%s' is not TorchScript but a pickle from torch.save, such as a state "
            "dict; save the model with torch.jit.script(model).save(\"model.pt\"), or "
            "put its class in a model.py beside a state dict and write runtime: "
            "\"model.py\". A file from torch.export must be named model.pt2",
            path);
    return host->fail(THAL_INVALID_ARG,
                      "libtorch cannot load '%s'. If it needs a newer PyTorch or torchvision's "
                      "operators, run it on your own torch package with "
                      "--backend-config=pytorch,native=false. libtorch says: %s",
                      path, error);
}

thal_status torch_load_module(const torch_model *self, torch_module **out_module)
{
    const thal_host *host = self->host;
    const char *path = self->info->path;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return host->fail(THAL_NOT_FOUND,
                          "cannot open '%s'; put the model there, or name its file in the config's "
                          "default_model_filename",
                          path);
    int first_byte = fgetc(file);
    fclose(file);

    thal_status error = self->bridge->load(host, path, &self->options, out_module);
    thal_status status =
        error ? explain(host, path, first_byte, host->status_message(error)) : THAL_OK;
    host->status_free(error);
    return status;
}
