//! Quantities as people write them.

/// A number of bytes such as `4096`, `1.5G` or `64MiB`. K, M, G and T are powers of 1024.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let refusal = || "give bytes, as in 4096, 512M or 12G".to_owned();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_uppercase();
    let prefix = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(&unit);
    let power = ["", "K", "M", "G", "T"].iter().position(|&known| known == prefix).ok_or_else(refusal)?;
    let (number, scale) = (number.trim(), 1u64 << (10 * power));
    let bytes = match number.parse::<u64>() {
        Ok(whole) => whole.checked_mul(scale),
        Err(_) => {
            let real = number.parse::<f64>().ok().map(|real| real * scale as f64);
            real.filter(|real| (0.0..u64::MAX as f64).contains(real)).map(|real| real as u64)
        }
    };
    bytes.ok_or_else(refusal)
}

/// `value` of `unit`, with a decimal prefix and three digits.
pub fn scaled(value: f64, unit: &str) -> String {
    let prefixes = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let Some((size, prefix)) = prefixes.into_iter().find(|(size, _)| value >= size * 0.9995) else {
        return format!("{value:.0} {unit}");
    };
    let decimals = [99.95, 9.995].into_iter().filter(|&bound| value / size < bound).count();
    format!("{:.decimals$} {prefix}{unit}", value / size)
}

pub fn bytes(count: u64) -> String {
    scaled(count as f64, "B")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_or_are_refused() {
        for (text, expected) in [("4096", 4096), ("12G", 12 << 30), ("1.5 kib", 1536), ("64MB", 64 << 20)] {
            assert_eq!(parse_bytes(text), Ok(expected));
        }
        for text in ["", "G", "-1", "12X", "nan", "1e3", "99999999999T", "1é"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn quantities_keep_three_digits() {
        let shown = [0, 999, 1234, 99_960, 999_600, 14_223_744_000].map(bytes);
        assert_eq!(shown, ["0 B", "999 B", "1.23 kB", "100 kB", "1.00 MB", "14.2 GB"]);
    }
}
