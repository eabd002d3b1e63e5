//! What can go wrong with a device.

use crate::{Backend, DeviceId};

/// A device is missing or has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A library or driver is not there.
    #[error("{backend} is not available: {reason}; {remedy}")]
    Missing {
        /// The back end that needs it.
        backend: Backend,
        /// What was found wanting.
        reason: String,
        /// What to install.
        remedy: &'static str,
    },
    /// The back end works, but has fewer devices.
    #[error("there is no device {0}; `offramp devices` lists the devices")]
    NoSuchDevice(DeviceId),
    /// The device lacks an ability.
    #[error("{0} has no {1}")]
    Unsupported(DeviceId, &'static str),
    /// A kernel's source has a fault.
    #[error("the kernel does not compile:\n{0}")]
    Compile(String),
    /// The driver refused a call, or a kernel faulted.
    #[error("{backend} failed to {action}: {code}")]
    Call {
        /// The back end that failed.
        backend: Backend,
        /// What it was asked to do.
        action: &'static str,
        /// The driver's name for the failure.
        code: String,
    },
    /// A kernel does not end.
    #[error("the kernel on {0} does not finish; look for an endless loop in it")]
    Stuck(DeviceId),
    /// A kernel did not give its known answer.
    #[error("{0} gave a wrong answer to a known test, so its driver or hardware is faulty")]
    WrongAnswer(DeviceId),
}
