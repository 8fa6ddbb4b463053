//! The machine that runs control flow, closures, data types and references, with frames on the heap.
//!
//! Its code is straight, and a loop is a tail call. All tensor work between two jumps or calls is
//! one [`Block`], which the planner sees whole.

mod blocks;
mod calls;
mod compile;
mod draft;
mod functions;
mod host;
mod passing;
mod placing;
mod registers;
mod run;
mod scalar;
mod weights;

use smallvec::SmallVec;

pub use compile::{Compilation, compile};
pub use host::check_kernel_names;
pub use run::{run, run_allocating};

use super::plan::{Block, Check, Origin, PlanCache};
use crate::ir::MatchPattern;
use crate::support::Symbol;
use crate::tensor::{DType, Tensor};

pub enum Compiled {
    /// A program that is one block, from all its inputs to all its results.
    Straight(Block),
    Program(Program),
}

pub struct Program {
    /// The first takes the flattened inputs. One that nothing can call is empty.
    codes: Vec<Code>,
    pub blocks: Vec<(Block, PlanCache)>,
}

#[derive(Default)]
struct Code {
    instructions: Vec<Instruction>,
    registers: usize,
    /// For the arguments, and then the closure that is called.
    incoming: Vec<Register>,
}

/// A place in a frame.
type Register = u32;

/// Where a value goes that nothing reads.
const NOWHERE: Register = Register::MAX;

struct Instruction {
    action: Action,
    args: SmallVec<[Arg; 2]>,
    results: SmallVec<[Register; 1]>,
    origin: Origin,
}

enum Arg {
    Copy(Register),
    /// Nothing reads the register afterwards.
    Take(Register),
    Scalar(DType, u64),
    Tensor(Tensor),
}

impl Arg {
    #[inline]
    fn register(&self) -> Option<Register> {
        if let Arg::Copy(register) | Arg::Take(register) = *self { Some(register) } else { None }
    }
}

/// A position in the code; while that is drafted, the number of a label.
type Target = usize;

enum Action {
    /// Runs the block with this number.
    Block(usize),
    /// Applies the origin's operator, the shape of whose result depends on the elements of its flattened operands.
    Evaluate,
    /// Likewise for an impure operator.
    Perform,
    Scalar(scalar::Operation),
    Check(Check),
    Tuple,
    Construct(Symbol),
    /// Captures its arguments, for the code with this number.
    Closure(u32),
    Reference,
    /// Of a tuple, of a closure, or with 0 of a reference.
    Field(usize),
    Write,
    /// Gives a branch's value to the `if` or `match`.
    Join,
    Jump(Target),
    JumpUnless(Target),
    /// Binds the results, or else jumps.
    Match(Box<MatchPattern>, Target),
    Unmatched,
    /// Calls this code, or else the closure that is its last argument.
    Call {
        code: Option<u32>,
        is_tail: bool,
    },
    /// A code's tail call of itself: sets the parameters, and jumps back to where its captures are loaded.
    Repeat(Target),
    Return,
    /// Ends the run, whose results are in the arguments.
    Finish,
}
