//! AES-GCM on the CPU, by AWS-LC. Its safe wrapper has no short tags.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use aws_lc_sys as lc;
use zeroize::{Zeroize, Zeroizing};

pub(super) type Nonce = [u8; 12];

/// A key, for tags of one length. The library wipes it when it is freed.
pub(super) struct Gcm {
    context: NonNull<lc::EVP_AEAD_CTX>,
    pub tag_len: usize,
}

// SAFETY: the library's `aead.h` allows GCM contexts to be used by any number of threads at once.
unsafe impl Send for Gcm {}
// SAFETY: as above.
unsafe impl Sync for Gcm {}

impl Gcm {
    /// The key has 16, 24 or 32 bytes, and the tag up to 16.
    pub fn new(key: &[u8], tag_len: usize) -> Gcm {
        // SAFETY: the key is as long as is said, which the library checks against the algorithm.
        let context = unsafe {
            lc::CRYPTO_library_init();
            let algorithm = match key.len() {
                16 => lc::EVP_aead_aes_128_gcm(),
                24 => lc::EVP_aead_aes_192_gcm(),
                _ => lc::EVP_aead_aes_256_gcm(),
            };
            lc::EVP_AEAD_CTX_new(algorithm, key.as_ptr(), key.len(), tag_len)
        };
        Gcm { context: NonNull::new(context).expect("the lengths have been checked"), tag_len }
    }

    /// Decrypts `sealed`, which ends in its tag, to the start of `out`. Gives the plaintext if the tag is right.
    #[inline]
    pub fn open<'a>(&self, nonce: &Nonce, associated: &[u8], sealed: &[u8], out: &'a mut [u8]) -> Option<&'a [u8]> {
        self.call(lc::EVP_AEAD_CTX_open, nonce, associated, sealed, out)
    }

    /// The reverse of [`open`](Self::open).
    pub fn seal<'a>(&self, nonce: &Nonce, associated: &[u8], plain: &[u8], out: &'a mut [u8]) -> Option<&'a [u8]> {
        self.call(lc::EVP_AEAD_CTX_seal, nonce, associated, plain, out)
    }

    #[inline]
    fn call<'a>(
        &self,
        run: Run,
        nonce: &Nonce,
        associated: &[u8],
        input: &[u8],
        out: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let mut len = 0;
        // SAFETY: the context is live, and each pointer comes with its slice's length.
        let is_done = unsafe {
            let (context, room) = (self.context.as_ptr(), out.len());
            run(
                context,
                out.as_mut_ptr(),
                &mut len,
                room,
                nonce.as_ptr(),
                nonce.len(),
                input.as_ptr(),
                input.len(),
                associated.as_ptr(),
                associated.len(),
            )
        };
        (is_done == 1).then(|| &out[..len])
    }
}

/// The library's functions for sealing and opening.
type Run = unsafe extern "C" fn(
    *const lc::EVP_AEAD_CTX,
    *mut u8,
    *mut usize,
    usize,
    *const u8,
    usize,
    *const u8,
    usize,
    *const u8,
    usize,
) -> std::ffi::c_int;

impl Drop for Gcm {
    fn drop(&mut self) {
        // SAFETY: the context is this value's own.
        unsafe { lc::EVP_AEAD_CTX_free(self.context.as_ptr()) }
    }
}

/// GHASH's key: a block of zeros, encrypted.
pub(super) fn hash_key(key: &[u8]) -> Zeroizing<[u8; 16]> {
    let (mut schedule, mut block) = (MaybeUninit::<lc::AES_KEY>::uninit(), Zeroizing::new([0; 16]));
    // SAFETY: the key is as long as is said, the first call fills the schedule, and the blocks have 16 bytes.
    unsafe {
        assert_eq!(lc::AES_set_encrypt_key(key.as_ptr(), 8 * key.len() as u32, schedule.as_mut_ptr()), 0);
        lc::AES_encrypt([0; 16].as_ptr(), block.as_mut_ptr(), schedule.as_ptr());
    }
    schedule.zeroize();
    block
}
