//! Finds CUDA devices.

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::{result, sys};

use super::failed;
use crate::{Abilities, Backend, DeviceId, DeviceInfo, Error, PeerLink, Topology};

const OLDEST_DRIVER: i32 = 12_000;

pub(crate) fn devices() -> Result<Vec<DeviceInfo>, Error> {
    let missing = |reason: String| Error::Missing {
        backend: Backend::Cuda,
        reason,
        remedy: "it needs an NVIDIA GPU with driver 525 or later",
    };
    // SAFETY: this only tries to load the driver's library. Any other call panics without it.
    if !unsafe { sys::is_culib_present() } {
        return Err(missing("libcuda was not found".into()));
    }
    let count = result::init()
        .and_then(|()| result::device::get_count())
        .map_err(|error| missing(format!("the driver says {:?}", error.0)))?;
    match count {
        0 => Err(missing("the driver has no device".into())),
        _ if driver_version() < OLDEST_DRIVER => Err(missing("the driver is too old".into())),
        _ => (0..count).map(|index| describe(index, count)).collect(),
    }
}

fn describe(index: i32, count: i32) -> Result<DeviceInfo, Error> {
    let failed = failed("describe the device");
    let device = result::device::get(index).map_err(&failed)?;
    let (capability, driver) = (capability(device)?, driver_version());
    let [domain, bus, slot] =
        [CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID]
            .map(|name| attribute(device, name));
    Ok(DeviceInfo {
        id: DeviceId { backend: Backend::Cuda, index: index as usize },
        name: result::device::get_name(device).map_err(&failed)?,
        version: format!(
            "compute {}.{}, CUDA {}.{}",
            capability / 10,
            capability % 10,
            driver / 1000,
            driver % 1000 / 10
        ),
        is_gpu: true,
        // SAFETY: the driver has just given this device.
        memory: unsafe { result::device::total_mem(device) }.map_err(&failed)? as u64,
        compute_units: attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        max_group_size: attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as usize,
        abilities: Abilities {
            // Without concurrent access, the host faults on any managed page while any kernel runs.
            unified_memory: attribute(device, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0,
            coherent_memory: attribute(device, CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY)? != 0,
            system_memory: attribute(device, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0,
            gpu_direct: attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)? != 0,
        },
        topology: Topology {
            peers: (0..count).filter(|&other| other != index).filter_map(|other| peer(device, other)).collect(),
            ..Topology::of_pci([domain?, bus?, slot?, 0])
        },
    })
}

fn peer(device: sys::CUdevice, index: i32) -> Option<(DeviceId, PeerLink)> {
    use sys::CUdevice_P2PAttribute::*;
    let other = result::device::get(index).ok()?;
    let has = |attribute| {
        let mut answer = 0;
        // SAFETY: both devices are the driver's, which writes one integer.
        unsafe { sys::cuDeviceGetP2PAttribute(&raw mut answer, attribute, device, other) }.result().is_ok()
            && answer != 0
    };
    // Only NVLink carries atomic operations.
    let link = if has(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED) { PeerLink::NvLink } else { PeerLink::Pcie };
    has(CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED)
        .then_some((DeviceId { backend: Backend::Cuda, index: index as usize }, link))
}

pub(super) fn capability(device: sys::CUdevice) -> Result<u32, Error> {
    Ok(attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
        + attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
}

pub(super) fn driver_version() -> i32 {
    let mut version = 0;
    // SAFETY: the library is loaded, and writes one integer.
    unsafe { sys::cuDriverGetVersion(&raw mut version) };
    version
}

fn attribute(device: sys::CUdevice, attribute: CUdevice_attribute) -> Result<u32, Error> {
    // SAFETY: every caller has its device from the driver.
    unsafe { result::device::get_attribute(device, attribute) }
        .map(|value| value as u32)
        .map_err(failed("describe the device"))
}
