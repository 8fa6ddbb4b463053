//! The shape of a matmul. Whatever strides the operands have become the kernel's.

use irpass_kernels::gemm::{BatchAxis, GemmShape, Strides};

use crate::exec::layout::{At, Extent, Grid, Layout, Strided};

/// Of operands whose layouts are over `[batch, m, k]` and `[batch, k, n]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matmul {
    /// Batch, m, n and k.
    sizes: [Extent; 4],
    /// Those of A, B and the results. The rest follows from them.
    layouts: [Layout; 3],
    /// The rows of one of the kernel's matrices.
    rows: Extent,
    /// From row to row and from column to column, in A, B and the results.
    strides: [[Extent; 2]; 3],
    /// The length of each axis of the kernel's batch, and its strides.
    outer: Vec<(Extent, [Extent; 3])>,
}

impl Matmul {
    /// `None` where the kernel cannot follow the layouts.
    pub fn new(sizes @ [batch, m, n, k]: [Extent; 4], layouts: [&Layout; 3]) -> Option<Self> {
        if layouts.iter().any(|layout| layout.runs_backwards()) {
            return None;
        }
        let axes = |operand: usize, shape: [Extent; 3]| layouts[operand].axes(&shape);
        let (a, b, c) = (axes(0, [batch, m, k])?, axes(1, [batch, k, n])?, axes(2, [batch, m, n])?);
        let mut outer = common_loops(batch, [&a[0], &b[0], &c[0]])?;
        let mut rows = common_loops(m, [&a[1], &Layout::uniform(Extent::ZERO, m), &c[1]])?;
        // Rows that lie in several runs are so many matmuls.
        let (inner, [a_row, _, c_row]) = rows.pop().unwrap_or((Extent::ONE, [Extent::ZERO; 3]));
        outer.extend(rows);
        let strides = [[a_row, a[2].stride()?], [b[1].stride()?, b[2].stride()?], [c_row, c[2].stride()?]];
        Some(Self { sizes, layouts: layouts.map(Layout::rebased), rows: inner, strides, outer })
    }

    pub fn columns(&self) -> Extent {
        self.sizes[2]
    }

    pub fn is_row_major(&self) -> bool {
        self.layouts[2].is_contiguous()
    }

    pub fn transposes_b(&self) -> bool {
        self.strides[1][1] != 1
    }

    /// The same matmul with its results at `places`, if it is not much slower so.
    pub fn stored_at(&self, places: &Layout, may_exchange: bool) -> Option<Self> {
        let matmul = Self::new(self.sizes, [&self.layouts[0], &self.layouts[1], places])?;
        let [row, column] = matmul.strides[2];
        let has_rows = matmul.rows.typical() >= self.rows.typical().min(16);
        ((column == 1 || (row == 1 && may_exchange)) && has_rows).then_some(matmul)
    }

    /// The matmul of one row by the same B, which must be a single matrix of fixed sizes. It packs B alike.
    pub fn of_one_row(&self) -> Option<Self> {
        let ([_, _, n, k], strides) = (self.sizes, self.strides[1].into_iter().collect());
        let b = Layout::strided(&[k, n], &Strided { offset: Extent::ZERO, strides });
        let is_single = self.outer.iter().all(|(_, [_, b, _])| *b == 0) && b.is_fixed();
        is_single.then(|| Self::new([Extent::ONE, Extent::ONE, n, k], [&Layout::dense(k), &b, &Layout::dense(n)]))?
    }

    /// The columns and the rows of a B that is stored column by column, as an embedding is.
    pub fn as_table(&self) -> Option<[Extent; 2]> {
        let [_, _, n, k] = self.sizes;
        (self.strides[1] == [Extent::ONE, k]).then_some([n, k])
    }

    pub fn shape(&self, size: impl Fn(Extent) -> usize) -> GemmShape {
        let [a, b, c] = self.strides.map(|[row, column]| Strides { row: size(row), column: size(column) });
        let axis = |&(len, [a, b, c]): &(Extent, [Extent; 3])| BatchAxis {
            len: size(len),
            a: size(a),
            b: size(b),
            c: size(c),
        };
        let [m, n, k] = [self.rows, self.sizes[2], self.sizes[3]].map(&size);
        GemmShape { m, n, k, a, b, c, batch: self.outer.iter().map(axis).collect() }
    }

    pub(super) fn flops(&self, at: At) -> usize {
        super::flops(self.sizes.map(|size| at.size(size)))
    }
}

/// The loops that three layouts of `len` elements have in common.
fn common_loops(len: Extent, layouts: [&Layout; 3]) -> Option<Vec<(Extent, [Extent; 3])>> {
    let grid = Grid::of(len, layouts)?;
    let strides = layouts.map(|layout| grid.view(layout).strides);
    Some(grid.shape().iter().enumerate().map(|(axis, &len)| (len, strides.each_ref().map(|own| own[axis]))).collect())
}
