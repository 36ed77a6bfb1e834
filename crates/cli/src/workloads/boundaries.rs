//! The places where a 32-bit index or offset would wrap.

use std::collections::BTreeSet;

use truespan::Tensor;

const POWERS: [u32; 2] = [31, 32];

/// A row-major array, stored or only imagined, as a number of rows.
#[derive(Clone, Copy)]
pub struct Rows {
    pub rows: u64,
    pub row_length: u64,
    pub element_bytes: u64,
}

impl Rows {
    /// A contiguous tensor, by its first axis.
    pub fn of(tensor: &Tensor) -> Self {
        let rows = tensor.shape()[0];
        Self { rows, row_length: tensor.count() / rows, element_bytes: tensor.dtype().size() }
    }

    /// Each boundary inside the array: its power of two, its unit and the first element past it.
    fn boundaries(self) -> impl Iterator<Item = (u32, &'static str, u64)> {
        let units = [("bytes", self.element_bytes), ("elements", 1)].into_iter();
        let all = units.flat_map(|(unit, size)| POWERS.map(|power| (power, unit, (1 << power) / size)));
        all.filter(move |&(_, _, first)| first < self.rows * self.row_length)
    }

    /// The elements on both sides of each boundary, and the first and last.
    pub fn telling_elements(self) -> BTreeSet<u64> {
        let sides = self.boundaries().flat_map(|(_, _, first)| [first - 1, first]);
        sides.chain([0, self.rows * self.row_length - 1]).collect()
    }

    /// The rows that hold a telling element, their neighbours, and `spread` more, evenly spaced.
    pub fn telling_rows(self, spread: u64) -> BTreeSet<u64> {
        let holders = self.telling_elements().into_iter().map(|element| element / self.row_length);
        let near = holders.flat_map(|row| row.saturating_sub(1)..self.rows.min(row + 2));
        near.chain((0..spread).map(|step| (2 * step + 1) * self.rows / (2 * spread))).collect()
    }

    /// Which boundaries the array reaches, in words that follow its name.
    pub fn reach(self) -> String {
        let powers = |unit: &str| {
            let inside = self.boundaries().filter(|boundary| boundary.1 == unit);
            let powers: Vec<_> = inside.map(|(power, ..)| format!("2^{power}")).collect();
            (!powers.is_empty()).then(|| format!("{} {unit}", powers.join(" and ")))
        };
        let reached: Vec<_> = ["bytes", "elements"].into_iter().filter_map(powers).collect();
        if reached.is_empty() { "below 2^31 bytes".into() } else { format!("across {}", reached.join(", ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_of_each_boundary_are_sampled() {
        let matrix = Rows { rows: 12347, row_length: 174_000, element_bytes: 4 };
        let around = |row: u64| [row - 1, row, row + 1];
        let expected = [&[0, 1][..], &around(3085), &around(6170), &around(12341), &[12345, 12346]].concat();
        assert_eq!(Vec::from_iter(matrix.telling_rows(0)), expected);
        assert_eq!(matrix.reach(), "across 2^31 and 2^32 bytes, 2^31 elements");
        assert_eq!(Rows { rows: 1 << 27, row_length: 16, element_bytes: 1 }.reach(), "below 2^31 bytes");
    }
}
