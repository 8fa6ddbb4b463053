//! Checked passage from bytes to typed elements.

/// `with_word!(size, Word => body)` evaluates `body` with `Word` the unsigned integer of `size` bytes.
macro_rules! with_word {
    ($size:expr, $word:ident => $body:expr) => {
        $crate::element::with_type!($size, $word => $body, 1 => u8, 2 => u16, 4 => u32, 8 => u64)
    };
}

/// `with_type!(key, T => body, pattern => type, ...)` evaluates `body` with `T` the type that `key` selects.
macro_rules! with_type {
    ($key:expr, $name:ident => $body:expr, $($pattern:pat => $type:ty),*) => {
        match $key {
            $($pattern => {
                type $name = $type;
                $body
            })*
            other => unreachable!("no loop is compiled for {other:?}"),
        }
    };
}

pub(crate) use {with_type, with_word};

/// Panics unless `bytes` holds `count` aligned elements of `size` bytes.
#[inline]
#[track_caller]
pub(crate) fn check_buffer(bytes: &[u8], size: usize, count: usize) {
    let fits = count.checked_mul(size).is_some_and(|needed| needed <= bytes.len());
    assert!(fits && (count == 0 || bytes.as_ptr().addr() & (size - 1) == 0), "a buffer is too short or misaligned");
}
