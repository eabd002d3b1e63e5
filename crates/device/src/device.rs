//! An open device.

use std::fmt;
use std::sync::Arc;

use crate::driver::Driver;
use crate::{Backend, DeviceId, DeviceInfo, Error, cuda, opencl};

/// An open device. Clones share it, and it closes when nothing that was made on it is left.
#[derive(Clone)]
pub struct Device(Arc<(DeviceInfo, Box<dyn Driver>)>);

impl Device {
    /// Opens a device. For a GPU this takes a few tenths of a second.
    pub fn open(id: DeviceId) -> Result<Device, Error> {
        let info = id.backend.devices()?.into_iter().nth(id.index).ok_or(Error::NoSuchDevice(id))?;
        let driver: Box<dyn Driver> = match id.backend {
            Backend::Cuda => Box::new(cuda::Cuda::open(&info)?),
            Backend::OpenCl => Box::new(opencl::OpenCl::open(&info)?),
        };
        Ok(Device(Arc::new((info, driver))))
    }

    /// What the driver says about the device.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.0
    }

    pub(crate) fn driver(&self) -> &dyn Driver {
        &*self.0.1
    }
}

/// Devices are equal if they come from the same call of [`Device::open`].
impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Device({})", self.info().id)
    }
}
