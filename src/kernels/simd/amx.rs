//! Intel's matrix unit, for bytes. Rust has no stable intrinsics for it.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::sync::OnceLock;

use super::dots::{TILE_BYTES, TILE_SIDE, multiply_plainly};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Amx(());

/// The operand of `ldtilecfg`.
#[repr(C, align(64))]
struct Configuration {
    palette: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// Eight registers, each of the largest size.
static CONFIGURATION: Configuration = {
    let mut all = Configuration { palette: [0; 16], row_bytes: [0; 16], rows: [0; 16] };
    let mut register = 0;
    all.palette[0] = 1;
    while register < 8 {
        (all.row_bytes[register], all.rows[register]) = (TILE_BYTES as u16, TILE_SIDE as u8 / 2);
        register += 1;
    }
    all
};

impl Amx {
    /// Only for a processor with AVX-512. The first call asks Linux to let this process use the unit.
    pub(super) fn detect() -> Option<Self> {
        const TILE_AND_INT8: u32 = 0b11 << 24;
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        static FOUND: OnceLock<Option<Amx>> = OnceLock::new();
        *FOUND.get_or_init(|| {
            // SAFETY: such a processor has that leaf, and the system call touches no memory.
            let is_allowed = unsafe {
                __cpuid_count(7, 0).edx & TILE_AND_INT8 == TILE_AND_INT8
                    && libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0
            };
            is_allowed.then_some(Self(())).filter(|amx| amx.multiplies_rightly())
        })
    }

    /// No emulator that the tests can install has these instructions, so they are tried where they are found.
    fn multiplies_rightly(self) -> bool {
        let (side, depth) = (2 * TILE_SIDE, 2 * TILE_BYTES);
        let [a, b] = [251, 241].map(|period| Vec::from_iter((0..side * depth).map(|at| (at * 7 % period) as u8)));
        let [mut found, mut expected] = [(); 2].map(|()| vec![0; side * side]);
        // SAFETY: all sizes are whole tiles.
        unsafe { self.multiply(&a, &b, depth, &mut found, side) };
        multiply_plainly(&a, &b, depth, &mut expected, side);
        found == expected
    }

    /// # Safety
    /// The sizes must be as [`Dots::multiply_tiles`](super::Dots::multiply_tiles) checks them.
    pub(super) unsafe fn multiply(self, a: &[u8], b: &[u8], depth: usize, sums: &mut [i32], pitch: usize) {
        let (len, half) = (TILE_SIDE * depth, TILE_SIDE / 2);
        // SAFETY: the token shows that the unit may be used, and each tile lies within its slice. The compiler uses no
        // tile register, so the configuration holds from one block to the next.
        unsafe {
            asm!("ldtilecfg [{}]", in(reg) &CONFIGURATION, options(nostack, preserves_flags));
            for (column, panel) in (0..).step_by(TILE_SIDE).zip(b.chunks_exact(len)) {
                for (row, rows) in (0..).step_by(TILE_SIDE).zip(a.chunks_exact(len)) {
                    let corner = sums.as_mut_ptr().add(row * pitch + column);
                    asm!(
                        "tilezero tmm0",
                        "tilezero tmm1",
                        "tilezero tmm2",
                        "tilezero tmm3",
                        "2:",
                        "tileloadd tmm4, [{upper} + {a_pitch}*1]",
                        "tileloadd tmm6, [{b} + {b_pitch}*1]",
                        "tdpbusd tmm0, tmm4, tmm6",
                        "tileloadd tmm7, [{b} + {b_pitch}*1 + 64]",
                        "tdpbusd tmm1, tmm4, tmm7",
                        "tileloadd tmm5, [{lower} + {a_pitch}*1]",
                        "tdpbusd tmm2, tmm5, tmm6",
                        "tdpbusd tmm3, tmm5, tmm7",
                        "add {upper}, 64",
                        "add {lower}, 64",
                        "add {b}, 2048",
                        "dec {steps}",
                        "jnz 2b",
                        "tilestored [{upper_sums} + {pitch}*1], tmm0",
                        "tilestored [{upper_sums} + {pitch}*1 + 64], tmm1",
                        "tilestored [{lower_sums} + {pitch}*1], tmm2",
                        "tilestored [{lower_sums} + {pitch}*1 + 64], tmm3",
                        upper = inout(reg) rows.as_ptr() => _,
                        lower = inout(reg) rows.as_ptr().add(half * depth) => _,
                        a_pitch = in(reg) depth,
                        b = inout(reg) panel.as_ptr() => _,
                        b_pitch = in(reg) 4 * TILE_SIDE,
                        steps = inout(reg) depth / TILE_BYTES => _,
                        upper_sums = in(reg) corner,
                        lower_sums = in(reg) corner.add(half * pitch),
                        pitch = in(reg) 4 * pitch,
                        options(nostack),
                    );
                }
            }
            asm!("tilerelease", options(nostack, preserves_flags));
        }
    }
}
