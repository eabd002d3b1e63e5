//! Which device the user wants.

use std::str::FromStr;
use std::sync::OnceLock;

use offramp_device::{Backend, DeviceId, DeviceInfo, Error};

/// This process's number among a cluster's ranks on its machine, and how many those are.
static SEAT: OnceLock<(usize, usize)> = OnceLock::new();

/// Where kernels run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// Whatever finishes soonest. Work starts on the CPU, and moves to a GPU if enough is left to
    /// pay for starting one and it then proves faster. A job that cannot run on the CPU gets a
    /// GPU or, for a small input or where there is none, an OpenCL driver's CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The back end's first GPU, or else its first device.
    Backend(Backend),
    /// This device.
    Device(DeviceId),
    /// Every GPU once or, where there is none, every OpenCL device. Each takes batches at its own pace.
    All,
    /// This device for as long as it works, and then the CPU.
    Prefer(DeviceId),
}

/// Reads `auto`, `cpu`, `cuda`, `cuda:N`, `opencl`, `opencl:N` or `all`.
impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected auto, cpu, cuda, cuda:N, opencl, opencl:N or all";
        let text = text.to_ascii_lowercase();
        let backend = |name: &str| Backend::ALL.into_iter().find(|backend| backend.prefix() == name).ok_or(EXPECTED);
        Ok(match (&*text, text.split_once(':')) {
            ("auto", _) => DeviceChoice::Auto,
            ("all", _) => DeviceChoice::All,
            ("cpu", _) => DeviceChoice::Cpu,
            (name, None) => DeviceChoice::Backend(backend(name)?),
            (_, Some((name, index))) => {
                DeviceChoice::Device(DeviceId { backend: backend(name)?, index: index.parse().map_err(|_| EXPECTED)? })
            }
        })
    }
}

impl DeviceChoice {
    /// The devices that it names. `Auto` and `Cpu` name none.
    #[doc(hidden)]
    pub fn named(self) -> Result<Vec<DeviceId>, Error> {
        match self {
            DeviceChoice::Auto | DeviceChoice::Cpu => Ok(Vec::new()),
            DeviceChoice::All => all(),
            DeviceChoice::Backend(backend) => Ok(vec![best_of(backend)?]),
            DeviceChoice::Device(id) | DeviceChoice::Prefer(id) => Ok(vec![id]),
        }
    }
}

/// The back end's first GPU, or else its first device.
fn best_of(backend: Backend) -> Result<DeviceId, Error> {
    let devices = backend.devices()?;
    let has_gpu = devices.iter().any(|info| info.is_gpu);
    Ok(own_share(devices.iter().filter(|info| info.is_gpu == has_gpu).map(|info| info.id).collect())[0])
}

pub(crate) fn take_seat(seat: (usize, usize)) {
    SEAT.get_or_init(|| seat);
}

fn own_share(devices: Vec<DeviceId>) -> Vec<DeviceId> {
    share(devices, SEAT.get().copied().unwrap_or((0, 1)))
}

/// Deals devices to ranks in turn. Where ranks outnumber them, the turn starts again.
fn share<T>(devices: Vec<T>, (rank, ranks): (usize, usize)) -> Vec<T> {
    let first = rank % devices.len().max(1);
    devices.into_iter().skip(first).step_by(ranks).collect()
}

/// The first GPU or, on a cluster, this rank's.
pub(super) fn own_gpu() -> Option<DeviceId> {
    // Looking beyond the first would load every driver.
    if SEAT.get().is_some() { own_share(gpus().collect()).first().copied() } else { gpus().next() }
}

/// The GPUs, each once, those of CUDA first. An NVIDIA card without NVRTC is reached through OpenCL.
fn gpus() -> impl Iterator<Item = DeviceId> {
    let usable =
        |backend: Backend| backend.devices().ok().filter(|_| backend.check_compiler().is_ok()).unwrap_or_default();
    let mut seen: Vec<DeviceInfo> = Vec::new();
    Backend::ALL.into_iter().flat_map(usable).filter(|info| info.is_gpu).filter_map(move |info| {
        let is_same = |other: &DeviceInfo| match (&other.topology.pci_address, &info.topology.pci_address) {
            (Some(one), Some(other)) => one == other,
            _ => other.id.backend != info.id.backend && other.name == info.name,
        };
        let id = (!seen.iter().any(is_same)).then_some(info.id);
        seen.push(info);
        id
    })
}

fn all() -> Result<Vec<DeviceId>, Error> {
    match Vec::from_iter(gpus()) {
        gpus if gpus.is_empty() => Ok(own_share(Backend::OpenCl.devices()?.iter().map(|info| info.id).collect())),
        gpus => Ok(own_share(gpus)),
    }
}

/// The CPU, as an OpenCL driver offers it.
pub(super) fn on_cpu() -> Option<DeviceId> {
    Backend::OpenCl.devices().ok()?.into_iter().find(|info| !info.is_gpu).map(|info| info.id)
}

/// The device for a kernel that the CPU cannot run by itself.
pub(super) fn any(is_small: bool) -> Result<DeviceId, Error> {
    is_small.then(on_cpu).flatten().or_else(own_gpu).map_or_else(|| best_of(Backend::OpenCl), Ok)
}

#[cfg(test)]
mod tests {
    use super::share;

    #[test]
    fn ranks_on_a_machine_share_its_devices() {
        let shares =
            |devices, ranks| Vec::from_iter((0..ranks).map(|rank| share(Vec::from_iter(0..devices), (rank, ranks))));
        assert_eq!(shares(4, 1), [[0, 1, 2, 3]]);
        assert_eq!(shares(4, 2), [[0, 2], [1, 3]]);
        assert_eq!(shares(2, 3), [[0], [1], [0]]);
        assert_eq!(shares(0, 2), [[0; 0]; 2]);
    }
}
