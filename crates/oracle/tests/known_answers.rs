//! The oracle against answers that were worked out without it.

use truespan_oracle::Value::{Float, Int};
use truespan_oracle::*;

fn table(shape: &[u64], values: &[f64]) -> impl Source + use<> {
    let (extents, values) = (shape.to_vec(), values.to_vec());
    from_fn(shape, move |at| Float(values[at.iter().zip(&extents).fold(0, |p, (c, e)| p * e + c) as usize]))
}

/// Values of `format` from -1 to 1.
fn noise(shape: &[u64], seed: u32, format: Format) -> impl Source + use<> {
    from_fn(shape, move |at| {
        let counter = std::array::from_fn(|axis| at.get(axis).map_or(0, |&position| position as u32));
        format.cast(Float(f64::from(philox(counter, [seed, 0])[0] as i32) / 2f64.powi(31)))
    })
}

/// The vectors of Random123's `kat_vectors`.
#[test]
fn philox_gives_the_published_answers() {
    assert_eq!(philox([0; 4], [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
    assert_eq!(philox([!0; 4], [!0; 2]), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
    assert_eq!(
        philox([0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344], [0xa4093822, 0x299f31d0]),
        [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]
    );
}

#[test]
fn normal_values_have_the_moments_of_a_normal() {
    let values: Vec<f64> =
        (0..200_000).map(|at| normal(7, (1 << 34) + at, Format::F64).value.real()).collect();
    for (power, moment, error) in [(1, 0.0, 0.01), (2, 1.0, 0.015), (4, 3.0, 0.1)] {
        let mean = values.iter().map(|value| value.powi(power)).sum::<f64>() / values.len() as f64;
        assert!((mean - moment).abs() < error, "moment {power} is {mean}");
    }
}

#[test]
fn every_half_survives_decoding_and_encoding() {
    for format in [Format::F16, Format::BF16] {
        let numbers = (0..1 << 16).filter(|&bits| !format.decode(bits).real().is_nan());
        numbers.for_each(|bits| assert_eq!(format.encode(format.decode(bits)), bits));
    }
    assert_eq!(Format::F16.decode(0x7bff), Float(65504.0));
    assert_eq!(Format::F16.decode(0x8001), Float(-(2f64.powi(-24))));
}

#[test]
fn f32_rounds_as_the_language_does() {
    for at in 0..100_000 {
        let [low, high, shift, _] = philox([at, 0, 0, 0], [1, 2]);
        let whole = (i64::from(high) << 32 | i64::from(low)) >> (shift % 64);
        let real = whole as f64 * 2f64.powi((shift >> 8) as i32 % 320 - 210);
        assert_eq!(Format::F32.encode(Float(real)), u64::from((real as f32).to_bits()));
        assert_eq!(Format::F32.encode(Int(whole.into())), u64::from((whole as f32).to_bits()));
    }
}

#[test]
fn casts_round_once_saturate_and_wrap() {
    for (format, from, to) in [
        (Format::F16, Float(2049.0), Float(2048.0)),
        (Format::F16, Float(2049.000001), Float(2050.0)),
        (Format::F16, Float(65520.0), Float(f64::INFINITY)),
        (Format::BF16, Int((257 << 54) + 1), Float(258.0 * 2f64.powi(54))),
        (Format::Signed(8), Float(-300.5), Int(-128)),
        (Format::Signed(8), Int(200), Int(-56)),
        (Format::Unsigned(8), Float(f64::NAN), Int(0)),
        (Format::Signed(64), Float(1e30), Int(i64::MAX.into())),
        (Format::Bool, Float(f64::NAN), Int(1)),
    ] {
        assert_eq!(format.cast(from), to, "{from} as {format:?}");
    }
}

/// The rows are NumPy's `pad([1, 2, 3], (7, 5), mode)`.
#[test]
fn padding_is_numpys() {
    for (padding, row) in [
        (Padding::Constant(Float(9.0)), "999999912399999"),
        (Padding::Edge, "111111112333333"),
        (Padding::Reflect, "232123212321232"),
        (Padding::Symmetric, "112332112332112"),
        (Padding::Wrap, "312312312312312"),
    ] {
        let digit = |at| pad(&table(&[3], &[1., 2., 3.]), &[7], padding, &[at]).whole().to_string();
        assert_eq!((0..15).map(digit).collect::<String>(), row, "{padding:?}");
    }
}

#[test]
fn products_broadcast_and_wrap() {
    let (a, b) = (table(&[2, 1, 1, 2], &[1., 2., 3., 4.]), table(&[2, 2, 1], &[5., 6., 70., 80.]));
    assert_eq!(matmul(&a, &b, Format::F32, &[1, 0, 0, 0]).value, Float(39.0));
    assert_eq!(matmul(&table(&[2], &[1., 2.]), &b, Format::F32, &[1, 0]).value, Float(230.0));
    assert!(matmul(&a, &b, Format::Signed(8), &[1, 1, 0, 0]).admits(Int(530 - 512)));
    let (w, bias) = (table(&[2, 2], &[5., 6., 7., 8.]), table(&[2], &[0., 100.]));
    assert_eq!(linear(&a, &w, Some(&bias), Format::F32, &[1, 0, 0, 1]).value, Float(153.0));
}

#[test]
fn conv_strides_and_pads() {
    let (x, w) = (table(&[1, 1, 4], &[1., 2., 3., 4.]), table(&[1, 1, 3], &[100., 10., 1.]));
    let conv = Conv { before: vec![1], ..Conv::strided(&[2], false) };
    let seen = [0, 1, 2].map(|at| conv.element(&x, &w, None, Format::F32, &[0, 0, at]).value.real());
    assert_eq!(seen, [12., 234., 400.]);
}

#[test]
fn attention_weighs_the_open_keys() {
    let q = table(&[1, 2, 3, 1], &[1.; 6]);
    let (k, v) = (table(&[1, 1, 2, 1], &[0., 3f64.ln()]), table(&[1, 1, 2, 1], &[4., 8.]));
    let causal = Attention { diagonal: Some(-1), ..Attention::default() };
    for (query, value) in [(0, 0.), (1, 4.), (2, 7.)] {
        assert!(causal.element([&q, &k, &v], Format::F32, &[0, 1, query, 0]).admits(Float(value)));
    }
}

#[test]
fn check_counts_each_kind() {
    let x = table(&[2, 3], &[0., 1., 2., f64::NAN, f64::NEG_INFINITY, -2.]);
    let findings = check(&x, Format::F32, Some(Int(-1)), Some(Int(1)));
    assert_eq!(findings, Findings { nan: 1, infinite: 1, out_of_range: 2, first: Some(vec![0, 2]) });
}

/// How many of 32 dot products are admitted when summed in `kept_in`, without the first `dropped` terms.
fn admitted(format: Format, length: u64, kept_in: Format, dropped: usize) -> usize {
    let (a, v) = (noise(&[32, length], 1, format), noise(&[length], 2, format));
    let total = |terms: &[f64]| terms.iter().fold(0.0, |sum, term| kept_in.cast(Float(sum + term)).real());
    let is_admitted = |&row: &u64| {
        let pairs = a.line(&[row, 0], 1).into_iter().zip(v.line(&[0], 0)).skip(dropped);
        let terms: Vec<f64> = pairs.map(|(a, b)| a.real() * b.real()).collect();
        let sum = total(&terms.chunks(2048).map(total).collect::<Vec<_>>());
        matmul(&a, &v, format, &[row]).admits(format.cast(Float(sum)))
    };
    (0..32).filter(is_admitted).count()
}

#[test]
fn the_slack_admits_right_sums_and_refuses_wrong_ones() {
    for format in [Format::F16, Format::BF16, Format::F32] {
        for length in [64, 5000, 40_000] {
            assert_eq!(admitted(format, length, Format::F32, 0), 32, "{format:?} {length}");
            assert!(admitted(format, length, Format::F16, 0) < 30, "an f16 sum: {format:?} {length}");
            assert!(admitted(format, length, Format::F32, 1) < 28, "a dropped term: {format:?} {length}");
        }
    }
}

#[test]
fn the_slack_of_attention_refuses_a_dropped_key() {
    for format in [Format::F16, Format::BF16, Format::F32] {
        let [q, k, v] = [1, 2, 3].map(|seed| noise(&[1, 1, 1000, 64], seed, format));
        let row =
            |diagonal| Attention { diagonal, ..Attention::default() }.row([&q, &k, &v], format, &[0; 3]);
        let pairs = row(None).into_iter().zip(row(Some(998)));
        assert!(pairs.filter(|(right, short)| right.admits(format.cast(short.value))).count() < 32);
    }
}

fn reals(values: &[f64]) -> Vec<Value> {
    values.iter().copied().map(Float).collect()
}

fn assert_near(expected: Expected, value: f64) {
    assert!((expected.value.real() - value).abs() <= 1e-13 * value.abs(), "{expected} is not {value}");
}

/// The values are those of Python's `math`.
#[test]
fn activations_have_their_values_in_the_tails_too() {
    for (name, x, value) in [
        ("gelu", -9.0, -1.015729565358458e-18),
        ("gelu", -0.3, -0.1146265733433142),
        ("gelu", 1.5, 1.399789198096713),
        ("gelu_tanh", -1.0, -0.15880800939172324),
        ("silu", -30.0, -2.8072868906517896e-12),
    ] {
        assert_near(function(name, &[Float(x)], Format::F64), value);
    }
}

#[test]
fn reductions_prefer_the_first_extreme_and_any_nan() {
    let of = |name, row: &[f64]| reduce(name, &reals(row), Format::F32).value.real();
    assert_eq!(
        ["argmax", "argmin", "sum", "mean"].map(|name| of(name, &[2., 7., 0., 7.])),
        [1., 2., 16., 4.]
    );
    assert_eq!(["any", "all"].map(|name| of(name, &[2., 0.])), [1., 0.]);
    assert_eq!(of("argmin", &[-9., f64::NAN, f64::NAN]), 1.0);
    assert!(of("max", &[1., f64::NAN, 2.]).is_nan());
}

#[test]
fn rows_are_rescaled_by_their_own_statistics() {
    assert_near(softmax(&reals(&[0., 3f64.ln(), f64::NEG_INFINITY]), Format::F32)[1], 0.75);
    let row = reals(&[999_999., 1_000_001.]);
    let centred = Norm::new(&row, true, 3.0, Format::F32).of(row[0], Some(Float(4.)), Some(Float(10.)));
    assert_near(centred, 8.0);
    assert!(!centred.admits(Float(8.0001)), "a large mean must not widen the slack");
    assert_near(Norm::new(&reals(&[1., 7.]), false, 0.0, Format::F32).of(Float(7.), None, None), 1.4);
}

#[test]
fn windows_transpose_pool_and_upsample() {
    let (x, w) = (table(&[1, 1, 3], &[1., 2., 4.]), table(&[1, 1, 3], &[100., 10., 1.]));
    let line = |count: u64, element: &dyn Fn(&[u64]) -> Expected| -> Vec<f64> {
        (0..count).map(|at| element(&[0, 0, at]).value.real()).collect()
    };
    let window = Conv { before: vec![1], ..Conv::strided(&[2], false) };
    let spread = line(5, &|at| window.transposed_element(&x, &w, None, Format::F32, at));
    assert_eq!(spread, [10., 201., 20., 402., 40.]);
    assert_eq!(line(2, &|at| window.pooled(&x, &[2], false, Format::F32, at)), [0.5, 3.]);
    assert_eq!(line(2, &|at| window.pooled(&x, &[2], true, Format::F32, at)), [1., 4.]);
    let doubled = |is_linear| Upsample { scale: vec![[2, 1]], is_linear, channels_last: false };
    assert_eq!(line(6, &|at| doubled(false).element(&x, Format::F32, at)), [1., 1., 2., 2., 4., 4.]);
    assert_eq!(line(6, &|at| doubled(true).element(&x, Format::F32, at)), [1., 1.25, 1.75, 2.5, 3.5, 4.]);
}

#[test]
fn merging_weighs_parts_by_their_masses() {
    let [value, lse] = merged(&[[4., 0.], [f64::NAN, f64::NEG_INFINITY], [8., 3f64.ln()]], Format::F32);
    assert_near(value, 7.0);
    assert_near(lse, 4f64.ln());
}
