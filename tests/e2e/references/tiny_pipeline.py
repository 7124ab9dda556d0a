"""Usage: tiny_pipeline.py FOLDER PROMPT SEED STEPS

Saves a tiny Stable Diffusion XL pipeline with random weights to FOLDER, and the 1024x1024 picture
that diffusers draws with it as FOLDER/expected.png.
"""

import string
import sys

import torch
from diffusers import (
    AutoencoderKL,
    EulerDiscreteScheduler,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from transformers import CLIPTextConfig, CLIPTextModelWithProjection, CLIPTokenizer

WIDTH = 8
HALVINGS = 5  # From 1024 pixels to 32 latents.

folder, prompt, seed, steps = sys.argv[1:]
torch.manual_seed(0)

letters = [letter + end for letter in string.ascii_lowercase + "," for end in ("", "</w>")]
words = ["<|startoftext|>", "<|endoftext|>", *letters]
tokenizer = CLIPTokenizer(
    vocab={word: index for index, word in enumerate(words)}, merges=[], model_max_length=77
)
text_config = CLIPTextConfig(
    vocab_size=len(words),
    bos_token_id=0,
    eos_token_id=1,
    hidden_size=WIDTH,
    intermediate_size=WIDTH,
    projection_dim=WIDTH,
    num_hidden_layers=1,
    num_attention_heads=1,
)
unet = UNet2DConditionModel(
    sample_size=1024 >> HALVINGS,
    block_out_channels=(WIDTH, WIDTH),
    down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
    up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    layers_per_block=1,
    norm_num_groups=1,
    attention_head_dim=1,
    cross_attention_dim=WIDTH,
    addition_embed_type="text_time",
    addition_time_embed_dim=WIDTH,
    projection_class_embeddings_input_dim=7 * WIDTH,  # The pooled text, and six sizes.
)
vae = AutoencoderKL(
    block_out_channels=(4,) * (HALVINGS + 1),
    down_block_types=("DownEncoderBlock2D",) * (HALVINGS + 1),
    up_block_types=("UpDecoderBlock2D",) * (HALVINGS + 1),
    norm_num_groups=1,
)
pipeline = StableDiffusionXLPipeline(
    vae=vae.eval(),
    unet=unet.eval(),
    scheduler=EulerDiscreteScheduler(),
    tokenizer=None,
    text_encoder=None,
    tokenizer_2=tokenizer,
    text_encoder_2=CLIPTextModelWithProjection(text_config).eval(),
)
pipeline.save_pretrained(folder)
generator = torch.Generator().manual_seed(int(seed))
(image,) = pipeline(prompt, num_inference_steps=int(steps), generator=generator).images
image.save(f"{folder}/expected.png")
