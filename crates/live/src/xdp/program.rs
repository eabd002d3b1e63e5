//! The XDP program that sends each queue's frames to its socket.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use crate::system::check;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE: u32 = 2;
const MAP_DELETE: u32 = 3;
const PROGRAM_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const SOCKET_MAP: u32 = 17;
const XDP_PROGRAM: u32 = 6;
const XDP_ATTACHMENT: u32 = 37;
const TAKES_FRAGMENTS: u32 = 1 << 5;
const GENERIC_MODE: u32 = 1 << 1;
const DRIVER_MODE: u32 = 1 << 2;

/// A loaded program, and its map from queues to sockets.
pub(super) struct Program {
    queues: u32,
    map: OwnedFd,
    program: OwnedFd,
}

impl Program {
    pub fn load(queues: u32, takes_fragments: bool) -> io::Result<Program> {
        // SAFETY: the request names no memory, and gives a new file.
        let map = unsafe { OwnedFd::from_raw_fd(call(MAP_CREATE, &[SOCKET_MAP, 4, 4, queues])?) };
        let code = [
            // bpf_redirect_map(map, context->rx_queue_index, XDP_PASS), as the program's result.
            instruction(0x61, 2, 1, 16, 0),
            instruction(0x18, 1, 1, 0, map.as_raw_fd()),
            instruction(0, 0, 0, 0, 0),
            instruction(0xb7, 3, 0, 0, 2),
            instruction(0x85, 0, 0, 0, 51),
            instruction(0x95, 0, 0, 0, 0),
        ];
        let mut request = [0; 18];
        request[..2].copy_from_slice(&[XDP_PROGRAM, code.len() as u32]);
        request[2..4].copy_from_slice(&address(code.as_ptr()));
        request[4..6].copy_from_slice(&address(c"Dual MIT/GPL".as_ptr()));
        request[11] = if takes_fragments { TAKES_FRAGMENTS } else { 0 };
        request[12..14].copy_from_slice(&[*b"offr", *b"amp\0"].map(u32::from_ne_bytes));
        request[17] = XDP_ATTACHMENT;
        // SAFETY: the request names the code and the licence, and gives a new file.
        Ok(Program { queues, map, program: unsafe { OwnedFd::from_raw_fd(call(PROGRAM_LOAD, &request)?) } })
    }

    pub fn add(&self, queue: u32, socket: RawFd) -> io::Result<()> {
        let (key, value) = (address(&raw const queue), address(&raw const socket));
        // SAFETY: the request names a key and a value of the map's sizes.
        unsafe { call(MAP_UPDATE, &[self.map.as_raw_fd() as u32, 0, key[0], key[1], value[0], value[1], 0, 0]) }
            .map(drop)
    }

    /// Empties the map, so that frames go to the host again.
    pub fn pass_all(&self) {
        for queue in 0..self.queues {
            let key = address(&raw const queue);
            // SAFETY: the request names a key of the map's size.
            let _ = unsafe { call(MAP_DELETE, &[self.map.as_raw_fd() as u32, 0, key[0], key[1]]) };
        }
    }

    /// The program runs for as long as the file that this gives is open, so no crash leaves it behind.
    pub fn attach(&self, interface: u32, in_driver: bool) -> io::Result<OwnedFd> {
        let request = [
            self.program.as_raw_fd() as u32,
            interface,
            XDP_ATTACHMENT,
            if in_driver { DRIVER_MODE } else { GENERIC_MODE },
        ];
        // SAFETY: the request names no memory, and gives a new file.
        unsafe { call(LINK_CREATE, &request).map(|link| OwnedFd::from_raw_fd(link)) }
    }
}

fn instruction(code: u8, destination: u8, source: u8, offset: i16, constant: i32) -> [u8; 8] {
    let registers = if cfg!(target_endian = "little") { source << 4 | destination } else { destination << 4 | source };
    let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), constant.to_ne_bytes());
    [code, registers, a, b, c, d, e, f]
}

/// A 64-bit field of a request.
fn address<T>(pointer: *const T) -> [u32; 2] {
    let [a, b, c, d, e, f, g, h] = (pointer.expose_provenance() as u64).to_ne_bytes();
    [[a, b, c, d], [e, f, g, h]].map(u32::from_ne_bytes)
}

/// # Safety
/// `request` must be the start of the command's `bpf_attr`, and any memory that it names must be live.
unsafe fn call(command: u32, request: &[u32]) -> io::Result<RawFd> {
    // SAFETY: passed on to the caller.
    check(unsafe { libc::syscall(libc::SYS_bpf, command, request.as_ptr(), size_of_val(request)) })
        .map(|file| file as RawFd)
}
