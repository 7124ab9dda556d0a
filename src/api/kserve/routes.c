/* The routes of KServe v2 and of Triton's extensions. console/openapi.json describes each. */
#include "api/kserve/routes.h"

#include "api/http/console.h"
#include "api/kserve/handlers.h"
#include "api/kserve/mappings.h"

#define GET THAL_HTTP_GET
#define POST THAL_HTTP_POST
/* One of the service's operations, and the fields of its thal_kserve_mapping. */
#define OPERATION(name, ...)                                                                       \
    &thal_kserve_operation, .operation = (name), .data = (&(const thal_kserve_mapping){__VA_ARGS__})

static const thal_http_route routes[] = {
    {POST, "/v2/models/*#/infer", &thal_kserve_infer, .api = THAL_API_INFERENCE},
    {POST, "/v2/models/*#/generate", &thal_kserve_generate, .api = THAL_API_INFERENCE},
    {POST, "/v2/models/*#/generate_stream", &thal_kserve_generate_stream,
     .api = THAL_API_INFERENCE},

    {GET, "/v2/health/live", OPERATION("ServerLive", .verdict_field = "live")},
    {GET, "/v2/health/ready", OPERATION("ServerReady", .verdict_field = "ready")},
    {GET, "/v2", OPERATION("ServerMetadata", .write = thal_pb_write_json)},
    {GET, "/openapi.json", &thal_http_openapi, .api = THAL_API_METADATA},
    {GET, "/v2/models/stats", OPERATION("ModelStatistics", .write = thal_pb_write_json)},
    {GET, "/v2/models/*#",
     OPERATION("ModelMetadata", .name_field = "name", .write = thal_pb_write_json)},
    {GET, "/v2/models/*#/ready",
     OPERATION("ModelReady", .name_field = "name", .verdict_field = "ready")},
    {GET, "/v2/models/*#/config",
     OPERATION("ModelConfig", .name_field = "name", .write = thal_kserve_write_config)},
    {GET, "/v2/models/*#/stats",
     OPERATION("ModelStatistics", .name_field = "name", .write = thal_pb_write_json,
               .unknown_is_400 = true)},
    {GET | POST, "/v2/trace/setting",
     OPERATION("TraceSetting", .read = thal_kserve_read_trace_settings,
               .write = thal_kserve_write_trace_settings)},
    {GET | POST, "/v2/models/*/trace/setting",
     OPERATION("TraceSetting", .name_field = "model_name", .read = thal_kserve_read_trace_settings,
               .write = thal_kserve_write_trace_settings)},
    {GET | POST, "/v2/logging",
     OPERATION("LogSettings", .read = thal_kserve_read_log_settings,
               .write = thal_kserve_write_log_settings)},
    {POST, "/v2/repository/index",
     OPERATION("RepositoryIndex", .read = thal_kserve_read_index,
               .write = thal_kserve_write_index)},

    {POST, "/v2/repository/models/*/load",
     OPERATION("RepositoryModelLoad", .name_field = "model_name", .read = thal_kserve_read_load,
               .takes_files = true)},
    {POST, "/v2/repository/models/*/unload",
     OPERATION("RepositoryModelUnload", .name_field = "model_name",
               .read = thal_kserve_read_unload)},

    {GET, "/v2/systemsharedmemory/status",
     OPERATION("SystemSharedMemoryStatus", .write = thal_kserve_write_regions)},
    {GET, "/v2/systemsharedmemory/region/*/status",
     OPERATION("SystemSharedMemoryStatus", .name_field = "name",
               .write = thal_kserve_write_regions)},
    {POST, "/v2/systemsharedmemory/region/*/register",
     OPERATION("SystemSharedMemoryRegister", .name_field = "name",
               .read = thal_kserve_read_system_region)},
    {POST, "/v2/systemsharedmemory/unregister",
     OPERATION("SystemSharedMemoryUnregister", .name_field = NULL)},
    {POST, "/v2/systemsharedmemory/region/*/unregister",
     OPERATION("SystemSharedMemoryUnregister", .name_field = "name")},
    {GET, "/v2/cudasharedmemory/status",
     OPERATION("CudaSharedMemoryStatus", .write = thal_kserve_write_regions)},
    {GET, "/v2/cudasharedmemory/region/*/status",
     OPERATION("CudaSharedMemoryStatus", .name_field = "name", .write = thal_kserve_write_regions)},
    {POST, "/v2/cudasharedmemory/region/*/register",
     OPERATION("CudaSharedMemoryRegister", .name_field = "name",
               .read = thal_kserve_read_cuda_region)},
    {POST, "/v2/cudasharedmemory/unregister",
     OPERATION("CudaSharedMemoryUnregister", .name_field = NULL)},
    {POST, "/v2/cudasharedmemory/region/*/unregister",
     OPERATION("CudaSharedMemoryUnregister", .name_field = "name")},
    {0},
};

const thal_http_api thal_kserve_api = {
    .routes = routes,
    .advice = "models answer at /v2/models/NAME/infer or /v2/models/NAME/versions/NUMBER/infer, "
              "and POST /v2/repository/index lists them",
};
