//! Messages of any length, sent and received without waiting.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use mpi::ffi::{self, MPI_Request};

use super::calls::{Calls, Handle, int, wait, world};

/// The messages with one tag.
pub(super) struct Mail {
    tag: c_int,
    under_way: Mutex<UnderWay>,
}

/// Requests, each with the bytes that MPI is using.
#[derive(Default)]
struct UnderWay {
    sending: VecDeque<(Handle<MPI_Request>, Vec<u8>)>,
    /// With the sender.
    receiving: VecDeque<(Handle<MPI_Request>, Vec<u8>, c_int)>,
}

impl Mail {
    pub fn new(tag: c_int) -> Mail {
        Mail { tag, under_way: Mutex::default() }
    }

    fn under_way(&self) -> MutexGuard<'_, UnderWay> {
        self.under_way.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn send(&self, to: usize, message: Vec<u8>) {
        let (mut under_way, calls) = (self.under_way(), Calls::enter());
        // SAFETY: the bytes are kept, unchanged, until the request is done.
        let request = unsafe {
            let (from, len) = (message.as_ptr().cast(), int(message.len()));
            calls.get("send", |request| {
                ffi::MPI_Isend(from, len, ffi::RSMPI_UINT8_T, int(to), self.tag, world(), request)
            })
        };
        under_way.sending.push_back((Handle(request), message));
    }

    pub fn receive(&self) -> Option<Vec<u8>> {
        let (UnderWay { sending, receiving }, calls) = (&mut *self.under_way(), Calls::enter());
        while sending.front_mut().is_some_and(|(request, _)| calls.is_done(request)) {
            sending.pop_front();
        }
        // Open MPI looks for a message first, and only then lets new ones in.
        receiving.extend(self.begin_receiving(&calls).or_else(|| self.begin_receiving(&calls)));
        for at in 0..receiving.len() {
            let sender = receiving[at].2;
            let is_next = receiving.range(..at).all(|&(_, _, earlier)| earlier != sender);
            if is_next && calls.is_done(&mut receiving[at].0) {
                return receiving.remove(at).map(|(_, message, _)| message);
            }
        }
        None
    }

    fn begin_receiving(&self, calls: &Calls) -> Option<(Handle<MPI_Request>, Vec<u8>, c_int)> {
        let (mut found, mut status) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: the probe writes the message and its status if it sets the flag. The buffer has the
        // message's length, and is kept until the request is done.
        unsafe {
            let (found, status, byte) = (found.as_mut_ptr(), status.as_mut_ptr(), ffi::RSMPI_UINT8_T);
            let probe = |flag| ffi::MPI_Improbe(ffi::RSMPI_ANY_SOURCE, self.tag, world(), flag, found, status);
            (calls.get("receive", probe) != 0).then(|| {
                let len = calls.get("receive", |len| ffi::MPI_Get_count(status, byte, len));
                let mut message = vec![0u8; len as usize];
                let to = message.as_mut_ptr().cast();
                let request = calls.get("receive", |request| ffi::MPI_Imrecv(to, len, byte, found, request));
                (Handle(request), message, (*status).MPI_SOURCE)
            })
        }
    }
}

impl Drop for Mail {
    fn drop(&mut self) {
        let UnderWay { sending, receiving } = &*self.under_way();
        sending.iter().map(|sent| sent.0).chain(receiving.iter().map(|received| received.0)).for_each(wait);
    }
}
