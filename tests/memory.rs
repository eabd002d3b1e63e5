//! Each kind of memory, and copies between devices.

mod common;

use common::DEVICES;
use offramp::device::{Advice, Buffer, Device, Grid, Kernel, Loan, Memory, Queue, Route, Side, Unified};

const LEN: usize = 100_003;
const ADD_ONE: &str = "KERNEL add_one(GLOBAL u8 *bytes, u32 len) { if (GLOBAL_ID < len) bytes[GLOBAL_ID]++; }";
const ADD_INDEX: &str = "KERNEL add_index(GLOBAL u32 *items, u32 low, u32 high, u32 count) {
    u64 at = ((u64)high << 32 | low) + GLOBAL_ID;
    if (GLOBAL_ID < count) items[at] += (u32)at;
}";

/// Sends the buffer's bytes first if `sends`, and fetches the new ones if `fetches`.
fn add_one(device: &Device, buffer: Buffer, sends: bool, fetches: bool) -> Buffer {
    let (kernel, len) = (Kernel::compile(device, ADD_ONE, "add_one").unwrap(), buffer.len());
    let loan = Loan { buffer, reads: 0..len * usize::from(sends), writes: 0..len * usize::from(fetches) };
    let (queue, grid) = (Queue::new(device).unwrap(), Grid::covering(len, 64, device));
    // SAFETY: the kernel takes these arguments and keeps to the buffer.
    let (_, [buffer], outcome) = unsafe { queue.launch(&kernel, grid, [loan], &[], &[len as u32]) }.wait();
    outcome.unwrap();
    buffer
}

#[test]
fn each_pointer_is_of_the_memory_asked_for() {
    for device in DEVICES.iter() {
        for memory in [Memory::Pinned, Memory::Device, Memory::Unified] {
            if memory == Memory::Unified && !device.info().abilities.unified_memory {
                assert!(Buffer::new(device, memory, LEN).is_err());
                continue;
            }
            let buffer = Buffer::new(device, memory, LEN).unwrap();
            assert_eq!(buffer.memory_type(), Ok(memory), "{device:?}");
            assert!(add_one(device, buffer, true, true).iter().all(|&byte| byte == 1));
        }
    }
}

#[test]
fn memory_of_one_s_own_is_used_where_it_lies() {
    for device in DEVICES.iter() {
        let (vector, mut mapping) = (vec![4; LEN], memmap2::MmapMut::map_anon(4 << 20).unwrap());
        // Not every kernel has transparent huge pages.
        let _ = mapping.advise(memmap2::Advice::HugePage);
        mapping.fill(4);
        for (address, buffer) in
            [(vector.as_ptr(), Buffer::register(device, vector)), (mapping.as_ptr(), Buffer::register(device, mapping))]
        {
            let buffer = add_one(device, buffer.unwrap(), true, true);
            assert_eq!((buffer.as_ptr(), buffer.memory_type()), (address, Ok(Memory::Pinned)), "{device:?}");
            assert!(buffer.iter().all(|&byte| byte == 5));
        }
    }
}

#[test]
fn unified_memory_streams_through_a_small_budget() {
    let mut plain = Unified::<u32>::new(None, 3).unwrap();
    plain[1] = 5;
    plain.prefetch(0..3, Side::Device).unwrap();
    assert_eq!(*plain, [0, 5, 0]);

    for device in DEVICES.iter().filter(|device| device.info().abilities.unified_memory) {
        let mut items = Unified::<u32>::new(Some(device), 10 * LEN).unwrap();
        assert_eq!(items.buffer().unwrap().memory_type(), Ok(Memory::Unified));
        items.fill(7);
        items.advise(0..LEN, Advice::Prefer(Side::Device)).unwrap();
        items.advise(LEN..2 * LEN, Advice::ReadMostly).unwrap();
        items.prefetch(5..LEN, Side::Device).unwrap();
        let kernel = Kernel::compile(device, ADD_INDEX, "add_index").unwrap();
        let whole = (Grid::covering(items.len(), 64, device), [0, 0, items.len() as u32]);
        // SAFETY: the kernel takes these arguments and keeps to its window.
        unsafe { items.stream(&kernel, 300_000).and(items.run(&kernel, [whole; 2])) }.unwrap();
        assert!(items.iter().zip(0..).all(|(&item, index)| item == 7 + 3 * index), "{device:?}");
    }
}

#[test]
fn buffers_copy_between_any_two_devices() {
    if DEVICES.len() < 2 {
        common::skip("two-devices", "set POCL_DEVICES='pthread pthread'");
    }
    for (from, to) in DEVICES.iter().flat_map(|from| DEVICES.iter().map(move |to| (from, to))) {
        let [source, mut target] = [from, to].map(|device| Buffer::new(device, Memory::Device, LEN).unwrap());
        target = add_one(to, target, true, false);
        let mut source = add_one(from, add_one(from, source, true, false), false, false);
        let is_near = from == to || from.info().topology.peers.iter().any(|&(peer, _)| peer == to.info().id);
        let route = if is_near { Route::Direct } else { Route::ThroughHost };
        assert_eq!(source.copy_to(&mut target, 10..LEN), Ok(route));
        let target = add_one(to, target, false, true);
        assert!(target[..10] == [2; 10] && target[10..].iter().all(|&byte| byte == 3), "{from:?} {to:?}");
    }
}
