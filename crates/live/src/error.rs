//! Why a port cannot be opened.

use std::fmt::Display;
use std::io;

/// A port cannot be opened. The message names it and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl Error {
    /// An error of `port`.
    pub fn at(port: impl Display, message: impl Display) -> Error {
        Error(format!("{port}: {message}"))
    }

    /// For `map_err`: a system call failed while trying to do `action`.
    pub(crate) fn during<'a>(port: &'a str, action: &'a str) -> impl Fn(io::Error) -> Error + 'a {
        move |cause| Error::at(port, format!("cannot {action}: {cause}"))
    }

    /// The same for a call that needs `capabilities`.
    pub(crate) fn needing<'a>(
        port: &'a str,
        action: &'a str,
        capabilities: &'a str,
    ) -> impl Fn(io::Error) -> Error + 'a {
        move |cause| match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                let program = std::env::current_exe().unwrap_or_default();
                let fix = format!("run as root, or once: sudo setcap {capabilities}+ep {}", program.display());
                Error::at(port, format!("no permission to {action}; {fix}"))
            }
            _ => Error::during(port, action)(cause),
        }
    }
}

impl From<offramp_device::Error> for Error {
    fn from(error: offramp_device::Error) -> Error {
        Error(error.to_string())
    }
}

impl From<Error> for offramp_engine::Error {
    fn from(error: Error) -> Self {
        offramp_engine::Error::Source(error.into())
    }
}
