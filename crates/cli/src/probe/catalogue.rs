//! Every case: the table of ops crossed with the kinds of fault, and the workloads that went wrong for people.

use truespan::DType::{BF16, F16, F32, I64, U8};
use truespan::{self as ts, ConvLayout, DType};

use super::case::{Case, Kind, Trial};
use super::input::{Fill, Input};
use super::ops::{Op, Size, filled, ops, table};
use super::target::Target;

/// The elements in an item where the size lies in something else, and where it lies in the items' number.
const NARROW: u64 = 32;
const WIDE: u64 = 1024;
/// A view passes its boundary at this row, and has two more.
const VIEW_ROWS: u64 = 8;
const MOST_GROUPS: u64 = 65_535;
const BATCH_DEPENDENT: [&str; 10] = [
    "matmul",
    "linear",
    "conv",
    "attention",
    "softmax",
    "layer_norm",
    "rms_norm",
    "group_norm",
    "sum",
    "mean",
];

struct Catalogue {
    layout: ConvLayout,
    cases: Vec<Case>,
}

impl Catalogue {
    /// Adds a case whose boundary is 2^`power` of some `unit`, and whose sides have these lengths.
    fn add(
        &mut self,
        op: Op,
        (kind, dtype): (Kind, DType),
        (power, unit): (u32, &str),
        [n, below, above]: [u64; 3],
    ) -> &mut Case {
        let last = self.cases.len();
        self.cases.push(Case {
            id: format!("{}/{kind}/{dtype}/2^{power}", op.label),
            op,
            kind,
            boundary: format!("2^{power} {unit}"),
            size: Size { n, width: NARROW, dtype, layout: self.layout },
            lengths: [below, above],
            view: None,
            back_end: None,
            is_quick: kind < Kind::Count,
        });
        &mut self.cases[last]
    }

    fn spans(&mut self, op: Op, fills_parents: bool) {
        let [few, more] = [VIEW_ROWS, VIEW_ROWS + 2];
        let inputs = (op.inputs)(Size { n: more, width: NARROW, dtype: F16, layout: self.layout });
        for input in inputs.iter().filter(|input| input.shape[0] == more) {
            // The last is 2^32 bytes.
            for (dtype, power) in [(F16, 31), (F16, 32), (F32, 30)] {
                let case = self.add(op, (Kind::Span, dtype), (power, "elements of span"), [more, few, more]);
                case.id += &format!("/{}", input.name);
                case.view = Some((input.name, (1 << power) / few));
                case.is_quick = power < 32 || !fills_parents;
            }
        }
    }

    fn counts(&mut self, op: Op) -> ts::Result<()> {
        // So many that what does not grow with them is lost among them.
        let size = Size { n: 1 << 20, width: WIDE, dtype: F16, layout: self.layout };
        let trial = Trial::new(&op, size, None)?;
        let counts = trial.inputs.iter().map(|input| &input.shape).chain([&trial.shape]);
        let item = counts.map(|shape| shape.iter().product::<u64>()).max().unwrap_or(0) / size.n;
        for power in [31, 32] {
            let below = ((1 << power) - 1) / item;
            self.add(op, (Kind::Count, F16), (power, "elements"), [9, below, below + 9]).size.width = WIDE;
        }
        Ok(())
    }

    fn accumulators(&mut self) {
        let ones = ops![
            sum "sum" |s| [filled(s.of("x", &[3, s.n]), Fill::Ones)] => |x| ts::sum(&x[0]).axes(&[-1]);
            sum "column-sum" |s| [filled(s.of("x", &[s.n, 3]), Fill::Ones)] => |x| ts::sum(&x[0]).axes(&[0]);
            mean "mean" |s| [filled(s.of("x", &[3, s.n]), Fill::Ones)] => |x| ts::mean(&x[0]).axes(&[-1]);
            mean "column-mean" |s| [filled(s.of("x", &[s.n, 3]), Fill::Ones)] => |x| ts::mean(&x[0]).axes(&[0]);
            mean "whole-mean" |s| [filled(s.of("x", &[s.n]), Fill::Ones)] => |x| ts::mean(&x[0]);
            cumsum "cumsum" |s| [filled(s.of("x", &[1, s.n]), Fill::Ones)] => |x| ts::cumsum(&x[0]).axes(&[-1]);
            matmul "matmul" |s| [filled(s.of("a", &[2, s.n]), Fill::Ones), filled(s.of("b", &[s.n, 1]), Fill::Ones)]
                => |x| ts::matmul(&x[0], &x[1]);
        ];
        let rows = ops![
            softmax "softmax" |s| [s.of("x", &[2, s.n])] => |x| ts::softmax(&x[0], -1);
            layer_norm "layer_norm" |s| [s.of("x", &[2, s.n])] => |x| ts::layer_norm(&x[0], None, None);
            rms_norm "rms_norm" |s| [s.of("x", &[2, s.n])] => |x| ts::rms_norm(&x[0], None);
            attention "cross-attention" |s| [s.of("q", &[1, 1, 2, 64]), filled(s.of("k", &[1, 1, s.n, 64]), Fill::Positive)],
                as [0, 1, 1] => |x| ts::attention(&x[0], &x[1], &x[2]);
        ];
        // A running sum of ones stops at these powers. Vectors of eight such sums go on for longer.
        for (dtype, power, above) in [(BF16, 8, 33_654), (F16, 11, 33_654), (F32, 24, 1 << 25)] {
            for &op in ones.iter().chain(rows.iter().filter(|_| dtype != F32)) {
                self.add(op, (Kind::Accumulator, dtype), (power, "terms"), [16, 1 << (power - 1), above]);
            }
        }
    }

    fn long_axes(&mut self) {
        let [heads, length, broadcast, scan, numbers] = ops![
            attention "attention" |s| [s.of("q", &[1, s.n, 2, 32])], as [0, 0, 0] => |x| ts::attention(&x[0], &x[1], &x[2]);
            conv "conv1d" |s| [s.image("x", [1, 2], &[s.n]), s.image("w", [2, 2], &[3])]
                => |x| ts::conv(&x[0], &x[1], None).padding(&[(1, 1)]).layout(s.layout);
            add "add" |s| [Input { stride: Some(0), ..s.of("a", &[s.n, WIDE]) }, s.of("b", &[s.n, 1])] => |x| ts::add(&x[0], &x[1]);
            cumsum "byte-cumsum" |s| [s.of("x", &[s.n])] => |x| ts::cumsum(&x[0]).dtype(U8);
            arange "arange" |s| [] => |x| ts::arange(s.n, I64);
        ];
        for (op, dtype, axis) in [(heads, F16, "heads"), (length, F32, "positions")] {
            self.add(op, (Kind::Grid, dtype), (16, axis), [9, MOST_GROUPS, MOST_GROUPS + 10]).id +=
                &format!("/{axis}");
        }
        for power in [31, 32] {
            let rows = (1 << power) / WIDE;
            self.add(broadcast, (Kind::Count, U8), (power, "elements"), [9, rows - 1, rows + 1]);
        }
        for (op, dtype) in [(scan, U8), (numbers, I64)] {
            self.add(op, (Kind::Count, dtype), (31, "elements"), [99, (1 << 31) - 1, (1 << 31) + 99]);
        }
    }

    fn hidden_arrays(&mut self) {
        let [scores, mask, unfolded, wide_head, video] = ops![
            attention "attention" |s| [s.of("q", &[1, s.n, s.n.min(16) * 256, 32])], as [0, 0, 0]
                => |x| ts::attention(&x[0], &x[1], &x[2]);
            attention "biased-attention" |s| [s.of("q", &[1, 1, s.n, 32]), s.of("k", &[1, 1, s.n, 32]), s.of("mask", &[s.n, s.n]).steep()],
                as [0, 1, 1, 2] => |x| ts::attention(&x[0], &x[1], &x[2]).mask(&x[3]);
            conv "conv2d" |s| [s.image("x", [s.n, 16], &[64, 64]), s.image("w", [8, 16], &[3, 3])]
                => |x| ts::conv(&x[0], &x[1], None).padding(&[(1, 1)]).layout(s.layout);
            attention "attention" |s| [s.of("q", &[1, 1, s.n, 72])], as [0, 0, 0] => |x| ts::attention(&x[0], &x[1], &x[2]);
            conv "conv3d" |s| [s.image("x", [1, 256], &[5, s.n, s.n]), s.image("w", [1, 256], &[3, 3, 3])]
                => |x| ts::conv(&x[0], &x[1], None).padding(&[(1, 1)]).layout(s.layout);
        ];
        for power in [31, 32] {
            let (heads, images) = (1 << (power - 24), (1 << power) / (64 * 64 * 16 * 9));
            self.add(scores, (Kind::Hidden, F16), (power, "scores"), [1, heads - 1, heads + 1]);
            self.add(unfolded, (Kind::Hidden, F16), (power, "unfolded elements"), [2, images, images + 9]);
        }
        self.add(mask, (Kind::Hidden, BF16), (32, "scores"), [256, 65_408, 73_728]);
        self.add(wide_head, (Kind::Scratch, F16), (31, "bytes of scratch"), [256, 16_384, 65_536]);
        self.add(video, (Kind::Scratch, F16), (31, "bytes of scratch"), [4, 128, 1296]);
    }

    fn founding_workloads(&mut self) {
        let [matvec, slice, pad, patches, attention] = ops![
            matmul "founding-matvec" |s| [s.of("a", &[12_347, s.n]), s.of("b", &[s.n, 1])] => |x| ts::matmul(&x[0], &x[1]);
            matmul "founding-slice" |s| [s.of("a", &[s.n, 1000]), s.of("b", &[1000, 1])] => |x| ts::matmul(&x[0], &x[1]);
            pad "founding-pad" |s| [Input { stride: Some(0), ..s.of("x", &[s.n, 3]) }] => |x| ts::pad(&x[0], &[(0, 0), (0, 13)]);
            conv "founding-patch-embed" |s| [s.image("x", [s.n, 3], &[2, 14, 14]), s.image("w", [1280, 3], &[2, 14, 14])]
                => |x| ts::conv(&x[0], &x[1], None).stride(&[2, 14, 14]).layout(s.layout);
            attention "founding-attention" |s| [s.of("q", &[1, 56, s.n, 128])], as [0, 0, 0] => |x| ts::attention(&x[0], &x[1], &x[2]);
        ];
        self.add(matvec, (Kind::Count, F32), (31, "elements"), [120, 168_000, 174_000]);
        let slice = self.add(slice, (Kind::Span, F32), (31, "elements of span"), [99, 11_000, 12_347]);
        (slice.view, slice.is_quick) = (Some(("a", 192_000)), false);
        self.add(pad, (Kind::Count, U8), (31, "elements"), [99, (1 << 27) - 1, (1 << 27) + 1]).is_quick =
            true;
        self.add(patches, (Kind::Hidden, BF16), (31, "elements with padded channels"), [9, 340_000, 500_000]);
        self.add(attention, (Kind::Hidden, BF16), (32, "scores"), [64, 6500, 9122]);
    }
}

/// The cheap kinds come first, and views of one parent together.
pub fn cases(target: &Target) -> ts::Result<Vec<Case>> {
    let mut catalogue = Catalogue { layout: target.layout(), cases: Vec::new() };
    for op in table() {
        catalogue.spans(op, target.fills_parents());
        catalogue.counts(op)?;
        // Fused attention takes only halves.
        let dtype = if op.name == "attention" { F16 } else { F32 };
        catalogue.add(op, (Kind::Grid, dtype), (16, "items"), [9, MOST_GROUPS, MOST_GROUPS + 10]);
        if BATCH_DEPENDENT.contains(&op.name) {
            catalogue.add(op, (Kind::Batch, dtype), (8, "items"), [1, 17, 257]).size.width = 4 * WIDE;
        }
    }
    catalogue.accumulators();
    catalogue.long_axes();
    catalogue.hidden_arrays();
    catalogue.founding_workloads();
    let with_back_ends = |case: Case| {
        let back_ends = if case.op.name == "attention" { target.attention_back_ends() } else { &[] };
        let held = |&name: &&'static str| Case {
            id: format!("{}/{name}", case.id),
            back_end: Some(name),
            ..case.clone()
        };
        [case.clone()].into_iter().chain(back_ends.iter().map(held)).collect::<Vec<_>>()
    };
    let mut cases: Vec<Case> = catalogue.cases.into_iter().flat_map(with_back_ends).collect();
    cases.sort_by_key(|case| (case.kind, case.view.map(|view| view.1)));
    Ok(cases)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::super::case::Side;
    use super::*;

    #[test]
    fn ids_are_distinct_and_sizes_lie_on_their_sides() {
        for target in ["numpy", "mlx:cpu", "torch:cuda"] {
            let cases = cases(&target.parse().unwrap()).unwrap();
            assert!(cases.len() >= 300);
            assert_eq!(cases.iter().map(|case| &case.id).collect::<HashSet<_>>().len(), cases.len());
            for case in cases.iter().filter(|case| matches!(case.kind, Kind::Span | Kind::Count)) {
                let widest = |side| {
                    let trial = case.trial(side).unwrap();
                    let span = |input: &Input| {
                        (input.shape[0] - 1) * input.stride.unwrap_or(input.item()) + input.item()
                    };
                    trial.inputs.iter().map(span).chain([trial.shape.iter().product()]).max().unwrap()
                };
                let boundary = 1 << case.boundary[2..4].parse::<u32>().unwrap();
                let sides = [Side::Control, Side::Below, Side::Above].map(widest);
                assert!(
                    sides[0] < 1 << 24 && sides[1] < boundary && sides[2] > boundary,
                    "{}: {sides:?}",
                    case.id
                );
            }
        }
    }
}
