"""XLA's GPU compiler aimed at an H100. It needs JAX's CUDA plug-in, and no card."""

import functools
import re
from typing import NamedTuple

import jax
from jax.experimental import topologies

# NVIDIA's figures for the card. XLA sorts by radix only for names and CUB versions that it knows.
NAME = '"NVIDIA H100 80GB HBM3"'
CARD = {
    "name": NAME,
    "cub_version": '"3.1.2"',
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 84_942_979_072,
}


class Program(NamedTuple):
    loops: int
    comparison_sorts: int
    temporary_bytes: int
    scatters: int


@functools.cache
def _card():
    fields = " ".join(f"{field}: {value}" for field, value in CARD.items())
    config = (
        f'platform_name: "CUDA" device_description_str: {NAME} '
        f"dnn_version_info {{ major: 9 }} gpu_device_info {{ {fields} }}"
    )
    devices = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1")
    return jax.NamedSharding(jax.sharding.Mesh(devices.devices, ["card"]), jax.P())


def inspect(f, *types):
    """What `f` compiles to, for pytrees of `jax.ShapeDtypeStruct`."""
    placed = jax.tree.map(lambda x: x.update(sharding=_card()), types)
    compiled = jax.jit(f).lower(*placed).compile()
    opcodes = re.findall(r" (while|sort|scatter)\(", compiled.as_text())
    memory = compiled.memory_analysis().temp_size_in_bytes
    return Program(opcodes.count("while"), opcodes.count("sort"), memory, opcodes.count("scatter"))
