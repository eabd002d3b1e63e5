//! Names and descriptions of devices.

use std::fmt;

use crate::{Error, Topology, cuda, opencl};

/// A way to reach devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    /// NVIDIA's driver, with NVRTC to compile.
    Cuda,
    /// Any vendor's OpenCL 1.2 or later.
    OpenCl,
}

impl Backend {
    /// Both back ends, the preferred one first.
    pub const ALL: [Backend; 2] = [Backend::Cuda, Backend::OpenCl];

    /// The back end's devices, of which there is at least one, or why it has none.
    pub fn devices(self) -> Result<Vec<DeviceInfo>, Error> {
        match self {
            Backend::Cuda => cuda::devices(),
            Backend::OpenCl => opencl::devices(),
        }
    }

    /// Whether kernels can be compiled for the back end's devices, or why not.
    pub fn check_compiler(self) -> Result<(), Error> {
        match self {
            Backend::Cuda => cuda::check_compiler(),
            Backend::OpenCl => Ok(()),
        }
    }

    /// The back end's name in a [`DeviceId`].
    pub fn prefix(self) -> &'static str {
        match self {
            Backend::Cuda => "cuda",
            Backend::OpenCl => "opencl",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Backend::Cuda => "CUDA",
            Backend::OpenCl => "OpenCL",
        })
    }
}

/// Names a device, as in `cuda:0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceId {
    /// How the device is reached.
    pub backend: Backend,
    /// Its place among that back end's devices.
    pub index: usize,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.backend.prefix(), self.index)
    }
}

/// What a driver says about a device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// How to name it.
    pub id: DeviceId,
    /// The maker's name for it.
    pub name: String,
    /// The versions of the device and its driver.
    pub version: String,
    /// False for a CPU that an OpenCL driver offers.
    pub is_gpu: bool,
    /// Bytes of memory.
    pub memory: u64,
    /// Multiprocessors, or cores.
    pub compute_units: u32,
    /// The largest work-group.
    pub max_group_size: usize,
    /// What it can do.
    pub abilities: Abilities,
    /// Where it sits.
    pub topology: Topology,
}

/// What a device can do beyond running kernels on its own memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// One allocation can serve host and kernels: CUDA managed memory, or OpenCL SVM.
    pub unified_memory: bool,
    /// Host and a running kernel see each other's writes.
    pub coherent_memory: bool,
    /// Kernels can use ordinary memory: HMM, or system SVM.
    pub system_memory: bool,
    /// A network card can write into its memory: GPUDirect RDMA.
    pub gpu_direct: bool,
}
