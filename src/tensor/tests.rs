//! Storage, in tests that are small enough for Miri.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::*;

fn bytes(values: &[u8]) -> Tensor {
    Tensor::from_elements(&[values.len()], values).unwrap()
}

fn write(tensor: &Tensor, values: &[u8]) {
    tensor.detach().unwrap();
    // SAFETY: it is detached, and the tests keep no borrow of its bytes.
    unsafe { Destination::new(tensor.clone()) }.store(values);
}

#[test]
fn storage_is_zeroed_aligned_and_metered_while_it_lives() {
    let meter = Meter::new(Some(100));
    for len in [0, 1, 63, 100] {
        let mut storage = Storage::zeroed(len, Some(&meter)).unwrap();
        assert!(storage.bytes() == vec![0; len] && storage.as_ptr().addr().is_multiple_of(64));
        storage.bytes_mut().unwrap().fill(7);
        assert!(Storage::zeroed(101 - len, Some(&meter)).is_err());
    }
    assert_eq!((meter.peak_bytes(), meter.allocated_bytes()), (100, 164));
    assert!(Storage::zeroed(usize::MAX, None).is_err());
}

#[test]
fn lent_memory_is_not_ours_to_change_and_goes_back_with_its_last_user() {
    let elements = Arc::new([1u8, 2, 3, 4]);
    // SAFETY: the lease keeps the bytes, which nobody changes.
    let storage = unsafe { Storage::lent(NonNull::from(&*elements).cast(), 4, Box::new(elements.clone())) };
    let mut square = Tensor::from_storage(DType::U8, &[4], storage).unwrap().reshaped(&[2, 2]).unwrap();
    assert!(square.view_mut().is_none() && Arc::strong_count(&elements) == 2);
    assert_eq!(square.unshared().unwrap().bytes(), [1, 2, 3, 4]);
    assert_eq!(Arc::strong_count(&elements), 1);
}

#[test]
fn a_snapshot_is_a_copy_unless_the_elements_are_frozen() {
    let mut tensor = bytes(&[1, 2]);
    let before = tensor.snapshot().unwrap();
    write(&tensor, &[3, 4]);
    assert_eq!(before.bytes(), [1, 2]);
    tensor.freeze().unwrap();
    assert!(tensor.snapshot().unwrap().is(&tensor) && tensor.view_mut().is_none());

    let flags = Tensor::zeros(DType::Bool, &[2]).unwrap();
    write(&flags, &[255, 0]);
    flags.freeze().unwrap();
    assert_eq!(flags.snapshot().unwrap().bytes(), [1, 0]);
}

#[test]
fn a_write_never_reaches_a_constant_or_an_earlier_borrow() {
    let constant = bytes(&[1, 2]);
    let shown = constant.copy_on_write();
    assert!(shown.snapshot().unwrap().is(&constant));
    let earlier = shown.bytes();
    std::thread::scope(|scope| {
        scope.spawn(|| shown.detach().unwrap());
        shown.detach().unwrap();
    });
    assert!(!shown.differs_from_its_constant());
    write(&shown, &[3, 4]);
    assert!(shown.differs_from_its_constant());
    assert_eq!([earlier, constant.bytes(), shown.bytes()], [[1, 2], [1, 2], [3, 4]]);
}

#[test]
fn unclaimed_elements_go_to_whoever_asks_first() {
    let [trained, frozen] = [0; 2].map(|_| bytes(&[1, 2]).unclaimed().unwrap());
    let places = [trained.addresses(), frozen.addresses()];
    trained.detach().unwrap();
    let constants = [&trained, &frozen].map(|tensor| tensor.snapshot().unwrap());
    frozen.detach().unwrap();
    assert_eq!([trained.addresses(), constants[1].addresses()], places);
    for (tensor, constant) in [trained, frozen].iter().zip(constants) {
        write(tensor, &[3, 4]);
        assert_eq!([constant.bytes(), tensor.snapshot().unwrap().bytes()], [[1, 2], [3, 4]]);
    }
}

fn copy_within(read: Span, written: Span) -> [u8; 4] {
    let (mut list, mut memory) = (BufferList::default(), [1, 2, 3, 4]);
    let mut buffers = list.begin();
    buffers.add_mut(&mut memory);
    buffers.add(&[5, 6]);
    buffers.lend(&[Source::Span(read)], &[written], |read, written| written[0].copy_from_slice(read[0]));
    memory
}

#[test]
fn buffers_lend_only_parts_that_are_apart_in_bounds_and_writable() {
    let span = |buffer, start| Span { buffer, start, len: 2 };
    assert_eq!(copy_within(span(0, 0), span(0, 2)), [1, 2, 1, 2]);
    assert_eq!(copy_within(span(1, 0), span(0, 1)), [1, 5, 6, 4]);
    for (read, written) in [(span(0, 0), span(0, 1)), (span(0, 0), span(0, 3)), (span(0, 0), span(1, 0))] {
        assert!(std::panic::catch_unwind(|| copy_within(read, written)).is_err());
    }
}
