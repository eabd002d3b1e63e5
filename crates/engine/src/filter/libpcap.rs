//! libpcap's compiler and interpreter for filters, loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::sync::{LazyLock, Mutex};

use libloading::Library;
use offramp_packet::LinkType;
use offramp_packet::capture::MAX_FRAME;

use crate::pipeline::lock;

const NAMES: [&str; 4] = ["libpcap.so.1", "libpcap.so.0.8", "libpcap.so", "libpcap.A.dylib"];
const UNKNOWN_NETMASK: u32 = u32::MAX;

/// An instruction of classic BPF: code, jump if true, jump if false, and constant.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Instruction(pub u16, pub u8, pub u8, pub u32);

/// `struct bpf_program`.
#[repr(C)]
struct RawProgram(c_uint, *mut Instruction);

type Run = unsafe extern "C" fn(*const Instruction, *const u8, c_uint, c_uint) -> c_uint;

struct Libpcap {
    open_dead: unsafe extern "C" fn(c_int, c_int) -> *mut c_void,
    compile: unsafe extern "C" fn(*mut c_void, *mut RawProgram, *const c_char, c_int, u32) -> c_int,
    error_text: unsafe extern "C" fn(*mut c_void) -> *const c_char,
    free_code: unsafe extern "C" fn(*mut RawProgram),
    close: unsafe extern "C" fn(*mut c_void),
    run: Run,
    _library: Library,
}

/// Locked, because the compiler had global state before version 1.8.
static LIBPCAP: LazyLock<Option<Mutex<Libpcap>>> = LazyLock::new(|| {
    // SAFETY: libpcap does nothing on loading, and the types are those of pcap.h.
    unsafe {
        let library = NAMES.into_iter().find_map(|name| Library::new(name).ok())?;
        Some(Mutex::new(Libpcap {
            open_dead: *library.get("pcap_open_dead").ok()?,
            compile: *library.get("pcap_compile").ok()?,
            error_text: *library.get("pcap_geterr").ok()?,
            free_code: *library.get("pcap_freecode").ok()?,
            close: *library.get("pcap_close").ok()?,
            run: *library.get("bpf_filter").ok()?,
            _library: library,
        }))
    }
});

/// An expression, compiled for one link type.
#[derive(Debug)]
pub(super) struct Program {
    pub instructions: Vec<Instruction>,
    run: Run,
}

impl Program {
    pub fn compile(expression: &str, link: LinkType) -> Result<Program, String> {
        let libpcap =
            lock(LIBPCAP.as_ref().ok_or("filters need libpcap, which was not found; install it (Debian: libpcap0.8)")?);
        let expression = CString::new(expression).map_err(|_| "it holds a NUL byte")?;
        // libpcap's own numbers differ from the files' for these.
        let link = match link {
            LinkType::RAW | LinkType::RAW_14 => LinkType::RAW_12,
            LinkType::LLC => LinkType(11),
            same => same,
        };
        // SAFETY: the handle and the program are used only between their making and freeing.
        unsafe {
            let handle = (libpcap.open_dead)(link.0.into(), MAX_FRAME as c_int);
            if handle.is_null() {
                return Err("libpcap is out of memory".into());
            }
            let mut raw = RawProgram(0, std::ptr::null_mut());
            // The optimiser refuses an expression that can never be true, as a part may well be.
            let program = if (libpcap.compile)(handle, &mut raw, expression.as_ptr(), 0, UNKNOWN_NETMASK) == 0 {
                let instructions = std::slice::from_raw_parts(raw.1, raw.0 as usize).to_vec();
                (libpcap.free_code)(&mut raw);
                Ok(Program { instructions, run: libpcap.run })
            } else {
                Err(CStr::from_ptr((libpcap.error_text)(handle)).to_string_lossy().into_owned())
            };
            (libpcap.close)(handle);
            program
        }
    }

    pub fn accepts(&self, frame: &[u8], wire_len: usize) -> bool {
        // SAFETY: the program is libpcap's own, and it reads only the captured length.
        unsafe {
            (self.run)(self.instructions.as_ptr(), frame.as_ptr(), wire_len as c_uint, frame.len() as c_uint) != 0
        }
    }
}
