//! Small inputs for the kinds of fault that other libraries have had, each with its right value.

use truespan::{Causal, DType, ErrorKind, Index, PadMode, Scalar, Sections, Tensor, f16};
use truespan_oracle::{Value, coordinates};

use crate::harness::{Array, Data, Module, Subject, Target, Verdict, refusal, retyped, upload};
use crate::table::rows;
use crate::{require, require_eq, tests};

pub fn known_faults(module: &mut Module<'_>) {
    tests!(module;
        row_stride_of_2e30,
        write_at_stride_2e31,
        columns_of_a_huge_parent,
        reflect_pad_with_batch_stride_2e30,
        mask_with_row_stride_2e25,
        take_of_row_32768,
        sums_of_ones_do_not_stall,
        scattered_ones_do_not_stall,
        scattered_extremes_stay_finite,
        means_of_ones_do_not_stall,
        long_windows_sum_in_two_levels,
        many_merged_parts_do_not_stall,
        norms_that_overflow_are_loud,
        softmax_sums_to_one,
        integers_are_even_over_any_range,
        rows_do_not_depend_on_the_batch,
        attention_weights_sum_to_one,
        row_with_no_open_key,
        nan_stays_in_its_own_sequence,
        closed_blocks_are_not_read,
        random_counter_has_64_bits,
        check_finds_one_bad_value_anywhere,
        check_counts_a_huge_broadcast,
        infinity_stays_in_its_own_sums,
        founding_sizes_fit_the_scratch,
    );
}

fn constant(target: &Target, shape: &[u64], value: impl Into<Scalar>, dtype: DType) -> Verdict<Tensor> {
    Ok(truespan::full(&[], value, dtype).on(target.device).run()?.broadcast_to(shape)?)
}

fn reals(tensor: &Tensor) -> Verdict<Vec<f64>> {
    let array = Array::new(tensor.shape(), tensor.dtype(), tensor.to_bytes()?);
    Ok((0..array.count()).map(|at| array.value(at).real()).collect())
}

fn row_stride_of_2e30(target: &Target) -> Verdict {
    let (_reserved, parent) = target.huge_parent((1 << 32) + 128)?;
    let a = retyped(&parent, 0, DType::F16)?.as_strided(&[3, 64], &[1 << 30, 1], 0)?;
    for row in 0..3 {
        upload(&f16::from_f32(row as f32 + 1.0).to_le_bytes().repeat(64), &a.narrow(0, row, 1)?)?;
    }
    for columns in [1, 64] {
        let ones = truespan::full(&[64, columns], 1, DType::F16).on(target.device).run()?;
        let sums = reals(&truespan::matmul(&a, &ones).on(target.device).run()?)?;
        require_eq!(sums, [64.0, 128.0, 192.0].map(|sum| vec![sum; columns as usize]).concat());
    }
    Ok(())
}

fn write_at_stride_2e31(target: &Target) -> Verdict {
    let (_reserved, parent) = target.huge_parent((1 << 32) + 1)?;
    let (values, view) = (Tensor::from_slice(&[1u8, 2, 3], &[3])?, parent.slice(&[Index::step(1 << 31)])?);
    truespan::copy(&values).on(target.device).out(&view).run()?;
    for (at, value) in [(0, 1), (1 << 31, 2), (1 << 32, 3)] {
        require_eq!(parent.narrow(0, at, 1)?.to_bytes()?, [value]);
    }
    Ok(())
}

/// The count fits 20 bits, and the span needs 32.
fn columns_of_a_huge_parent(target: &Target) -> Verdict {
    let (_reserved, parent) = target.huge_parent(32_769 * 65_536)?;
    let columns = truespan::split(&parent.reshape(&[32_769, 65_536])?, Sections::At(&[16]), 1)?.remove(0);
    let values = Array::from_bits(columns.shape(), DType::U8, |at| at / 16 % 251);
    truespan::copy(&values.on(target.device)?).on(target.device).out(&columns).run()?;
    require_eq!(parent.narrow(0, 1 << 31, 16)?.to_bytes()?, [(32_768 % 251) as u8; 16]);
    let call = truespan::add(&columns, 1).on(target.device);
    let plan = call.explain()?;
    let is_seen = if target.is_wgpu() { plan.launches > 1 } else { plan.window_bytes > 1 << 31 };
    require!(is_seen, "the plan does not see the span: {plan}");
    let seen = Array::new(columns.shape(), DType::U8, call.run()?.to_bytes()?);
    seen.require_bits_of(&Array::from_bits(columns.shape(), DType::U8, |at| at / 16 % 251 + 1), "the parent")
}

fn mask_with_row_stride_2e25(target: &Target) -> Verdict {
    let (_reserved, parent) = target.huge_parent((1 << 32) + 64)?;
    let mask = retyped(&parent, 0, DType::Bool)?.as_strided(&[129, 64], &[1 << 25, 1], 0)?;
    for row in 0..129 {
        upload(
            &Array::from_bits(&[64], DType::Bool, |key| (key == row % 61).into()).bytes,
            &mask.narrow(0, row, 1)?,
        )?;
    }
    for dtype in [DType::F16, DType::F32] {
        let q = constant(target, &[1, 1, 129, 64], 0, dtype)?;
        let v = Array::from_values(&[1, 1, 64, 64], dtype, |at| (at / 64) as f64).on(target.device)?;
        let seen = reals(&truespan::attention(&q, &v, &v).mask(&mask).on(target.device).run()?)?;
        require_eq!(seen, (0..129 * 64).map(|at| f64::from(at / 64 % 61)).collect::<Vec<_>>());
    }
    Ok(())
}

fn take_of_row_32768(target: &Target) -> Verdict {
    let (_reserved, parent) = target.huge_parent(32_769 * 65_536)?;
    let (x, row) =
        (parent.reshape(&[32_769, 65_536])?, Array::random(&[1, 65_536], DType::U8, Data::Bits, 1));
    let index = Tensor::from_slice(&[32_768i32], &[1])?.to_device(target.device)?;
    truespan::scatter(&x, &index, &row.on(target.device)?, 0).out(&x).on(target.device).run()?;
    require!(parent.narrow(0, 1 << 31, 65_536)?.to_bytes()? == row.bytes, "scatter wrote elsewhere");
    require!(
        truespan::take(&x, &index, 0).on(target.device).run()?.to_bytes()? == row.bytes,
        "take read elsewhere"
    );
    Ok(())
}

fn reflect_pad_with_batch_stride_2e30(target: &Target) -> Verdict {
    let (_reserved, parent) = target.huge_parent((1 << 31) + 4)?;
    let x = parent.as_strided(&[3, 1, 2, 2], &[1 << 30, 0, 2, 1], 0)?;
    let image = |item: u8| [1, 2, 3, 4].map(|value| 10 * item + value);
    (0..3).try_for_each(|item| upload(&image(item), &x.narrow(0, item.into(), 1)?))?;
    let padded =
        truespan::pad(&x, &[(0, 0), (0, 0), (1, 0), (0, 1)]).mode(PadMode::Reflect).on(target.device);
    let expected = [0, 1, 2].map(image).map(|[a, b, c, d]| [c, d, c, a, b, a, c, d, c]);
    require_eq!(padded.run()?.to_bytes()?, expected.concat());
    Ok(())
}

/// A running sum of ones stops at 2^24 in f32, at 2048 in f16 and at 256 in bf16.
fn sums_of_ones_do_not_stall(target: &Target) -> Verdict {
    for (dtype, length, columns) in [
        (DType::F32, 1 << 25, 3),
        (DType::F32, 17 << 20, 9),
        (DType::BF16, 17 << 20, 16),
        (DType::F16, 1 << 15, 1),
        (DType::F16, 1 << 15, 16),
    ] {
        let (a, b) =
            (constant(target, &[length], 1, dtype)?, constant(target, &[length, columns], 1, dtype)?);
        let sums = reals(&truespan::matmul(&a, &b).on(target.device).run()?)?;
        require_eq!((dtype, sums), (dtype, vec![length as f64; columns as usize]));
    }
    Ok(())
}

/// Totals that start where f32 has no room for a one. The long axis has totals only where it is named.
fn scattered_ones_do_not_stall(target: &Target) -> Verdict {
    const START: f64 = (1 << 24) as f64;
    for (dtype, positions, columns, updates) in [
        (DType::F32, 2, 1, 258),
        (DType::F32, 5000, 1, 4096),
        (DType::F32, 5000, 16, 4098),
        (DType::BF16, 2, 1, 1 << 17),
    ] {
        let x = Array::from_values(&[positions, columns], dtype, |_| START).on(target.device)?;
        let indices = constant(target, &[updates], 1, DType::I32)?;
        let ones = constant(target, &[columns], 1, dtype)?;
        let sums = reals(&truespan::scatter(&x, &indices, &ones, 0).adding().on(target.device).run()?)?;
        let mut expected = vec![START; sums.len()];
        expected[columns as usize..][..columns as usize].fill(START + updates as f64);
        require!(sums == expected, "{updates} ones of {dtype} gave {}", sums[columns as usize]);
    }
    Ok(())
}

/// The sum is a tie next to the largest f32, from which a compensated sum's own steps could overflow.
fn scattered_extremes_stay_finite(target: &Target) -> Verdict {
    let (start, updates) = (-3.0 * 2f64.powi(103), 300);
    let x = Array::from_values(&[updates], DType::F32, |_| start).on(target.device)?;
    let indices = Array::from_values(&[updates], DType::I32, |at| at as f64).on(target.device)?;
    let largest = constant(target, &[updates], f64::from(f32::MAX), DType::F32)?;
    let sums = reals(&truespan::scatter(&x, &indices, &largest, 0).adding().on(target.device).run()?)?;
    require_eq!(sums, vec![f64::from(start as f32 + f32::MAX); updates as usize]);
    Ok(())
}

fn means_of_ones_do_not_stall(target: &Target) -> Verdict {
    for (dtype, columns) in [(DType::F32, 1), (DType::F32, 3), (DType::BF16, 1)] {
        let ones = constant(target, &[1 << 25, columns], 1, dtype)?;
        for ones in [truespan::copy(&ones).on(target.device).run()?, ones] {
            require_eq!(
                reals(&truespan::mean(&ones).axes(&[0]).on(target.device).run()?)?,
                vec![1.0; columns as usize]
            );
        }
    }
    let sums =
        truespan::cumsum(&constant(target, &[(1 << 24) + 8192], 1, DType::F32)?).on(target.device).run()?;
    require_eq!(reals(&sums.slice(&[Index::At(-1)])?)?, [16_785_408.0]);
    let image = constant(target, &[1, 1, 70, 70], 1, DType::BF16)?;
    for padding in [0, 1] {
        let pooled = truespan::avg_pool(&image, &[64])
            .stride(&[2])
            .padding(&[(0, padding)])
            .on(target.device)
            .run()?;
        require_eq!(reals(&pooled)?, [1.0; 16]);
    }
    Ok(())
}

/// Equal terms all round the same way, which one level of f32 would not survive.
fn long_windows_sum_in_two_levels(target: &Target) -> Verdict {
    let require_tenths = |sums: Tensor, count: u64| -> Verdict {
        let expected = f64::from(0.1f32) * count as f64;
        let seen = reals(&sums)?[0];
        require!((seen / expected - 1.0).abs() < 4e-6, "{count} tenths gave {seen}");
        Ok(())
    };
    for [height, width] in [[1, 16_384], [16_384, 1], [1, 20_000]] {
        let x = constant(target, &[1, 2, height, width], 0.1f32, DType::F32)?;
        let w = constant(target, &[2, 1, height, width], 1, DType::F32)?;
        let padding = [(0, 1)];
        let conv = truespan::conv(&x, &w, None).groups(2).padding(&padding).on(target.device);
        let pool = truespan::avg_pool(&x, &[height, width])
            .padding(&[(0, 1.min(height - 1)), (0, 1.min(width - 1))]);
        if width > 16_384 {
            require!((reals(&conv.run()?)?[0] / 2000.0 - 1.0).abs() < 1e-5, "the dense conv is off");
            refusal(pool.on(target.device).run(), ErrorKind::Shape)?;
        } else {
            require_tenths(conv.run()?, height * width)?;
            require_tenths(pool.on(target.device).run()?, 1)?;
        }
    }
    Ok(())
}

fn softmax_sums_to_one(target: &Target) -> Verdict {
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        let x = Array::random(&[33_654], dtype, Data::Tame, 1).on(target.device)?;
        let total: f64 = reals(&truespan::softmax(&x, 0).on(target.device).run()?)?.iter().sum();
        require!((total - 1.0).abs() < 1e-3, "{dtype}: it sums to {total}");
    }
    Ok(())
}

/// A word taken modulo one of these ranges would favour its first third twice over.
fn integers_are_even_over_any_range(target: &Target) -> Verdict {
    for (low, range) in [(0, 3i128), (0, 3 << 30), (i64::MIN.into(), 3 << 62)] {
        let drawn = truespan::random::integers(low, low + range, &[90_000], 5).on(target.device).run()?;
        let mut thirds = [0u32; 3];
        for value in drawn.to_vec::<i64>()? {
            thirds[((i128::from(value) - low) / (range / 3)) as usize] += 1;
        }
        // Five standard deviations.
        require!(thirds.iter().all(|count| count.abs_diff(30_000) < 707), "of {range}: {thirds:?}");
    }
    Ok(())
}

fn rows_do_not_depend_on_the_batch(target: &Target) -> Verdict {
    for dtype in [DType::F16, DType::F32] {
        let [a, b] = [[257, 4096], [4096, 64]]
            .map(|shape| Array::random(&shape, dtype, Data::Tame, 1).on(target.device));
        let (a, b) = (a?, b?);
        let first_row = |rows| {
            truespan::matmul(&a.narrow(0, 0, rows)?, &b).on(target.device).run()?.narrow(0, 0, 1)?.to_bytes()
        };
        for rows in [2, 8, 17, 257] {
            require!(first_row(rows)? == first_row(1)?, "{dtype}: a row differs among {rows}");
        }
    }
    Ok(())
}

fn attention_weights_sum_to_one(target: &Target) -> Verdict {
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        for keys in [4096, 33_654] {
            let dense =
                |length, value| truespan::full(&[1, 1, length, 64], value, dtype).on(target.device).run();
            let (q, k, v) = (dense(2, 0)?, dense(keys, 1)?, dense(keys, 32)?);
            let seen = reals(&truespan::attention(&q, &k, &v).on(target.device).run()?)?;
            // The reciprocal of the weights' sum is rounded, and so is its product.
            let wrong = seen.iter().find(|value| (**value - 32.0).abs() > 32.0 * f64::from(f32::EPSILON));
            require!(wrong.is_none(), "{dtype}, {keys} keys: expected 32, saw {wrong:?}");
        }
    }
    Ok(())
}

fn row_with_no_open_key(target: &Target) -> Verdict {
    let [q, kv] =
        [3, 1].map(|length| truespan::full(&[1, 1, length, 64], 5, DType::F16).on(target.device).run());
    let (q, kv) = (q?, kv?);
    let out = truespan::attention(&q, &kv, &kv).causal(Causal::BottomRight).on(target.device).run()?;
    require_eq!(reals(&out)?, [[0.0; 64], [0.0; 64], [5.0; 64]].concat());
    let mask = Array::new(&[3, 1], DType::Bool, vec![1, 0, 1]).on(target.device)?;
    let (out, lse) =
        truespan::attention(&q, &kv, &kv).mask(&mask).scale(0.0).return_lse().on(target.device).run_all()?;
    require_eq!(reals(&out)?, [[5.0; 64], [0.0; 64], [5.0; 64]].concat());
    require_eq!(lse.as_ref().map(reals).transpose()?, Some(vec![0.0, f64::NEG_INFINITY, 0.0]));
    Ok(())
}

/// The sequences end inside the kernels' blocks, and the first three have one length.
fn nan_stays_in_its_own_sequence(target: &Target) -> Verdict {
    let starts = [0, 70, 140, 210, 213, 400];
    let clean = || (0..70).chain(140..210).chain(213..400);
    for dtype in [DType::F16, DType::F32] {
        let attended = |x: &Array| -> Verdict<Array> {
            let x = x.on(target.device)?;
            let out = truespan::attention(&x, &x, &x).packed(&starts, &starts).on(target.device).run()?;
            Ok(Array::new(out.shape(), dtype, out.to_bytes()?).take(0, clean()))
        };
        let mut x = Array::random(&[400, 2, 64], dtype, Data::Tame, 1);
        let (expected, token) = (attended(&x)?, 2 * 64 * x.size());
        for spoilt in [70..140, 210..213] {
            x.bytes[spoilt.start * token..spoilt.end * token].fill(0xff);
        }
        attended(&x)?.require_bits_of(&expected, "the run without NaN")?;
    }
    Ok(())
}

/// A kernel that only masked a far block would multiply its NaN values by zero.
fn closed_blocks_are_not_read(target: &Target) -> Verdict {
    let (length, depth) = (2048, 64);
    for dtype in [DType::F16, DType::F32] {
        let ones = constant(target, &[1, 1, length, depth], 1, dtype)?;
        for (spoilt_key, first_query) in [(length - 1, 0), (0, length - 64)] {
            let value = |at| if at / depth == spoilt_key { f64::NAN } else { 1.0 };
            let v = Array::from_values(ones.shape(), dtype, value).on(target.device)?;
            let call = truespan::attention(&ones, &ones, &v).causal(Causal::TopLeft).on(target.device);
            let call = if spoilt_key == 0 { call.window(Some(100), None) } else { call };
            let rows = reals(&call.run()?.narrow(2, first_query, 64)?)?;
            require!(!rows.iter().any(|value| value.is_nan()), "{dtype}: key {spoilt_key} was read");
        }
    }
    Ok(())
}

fn random_counter_has_64_bits(target: &Target) -> Verdict {
    let run = |seed, offset| {
        reals(&truespan::random::normal(&[1024], seed).offset(offset).on(target.device).run()?)
    };
    let runs = [run(1, 0)?, run(1, 1 << 32)?, run(1, 1 << 34)?, run(1 + (1 << 32), 0)?];
    for (at, values) in runs.iter().enumerate() {
        let repeats = runs[..at].iter().any(|earlier| earlier.iter().zip(values).any(|(a, b)| a == b));
        require!(!repeats, "run {at} repeats a value of an earlier one");
    }
    for draw in
        [truespan::random::uniform, |shape: &[u64], seed| truespan::random::integers(0, 1 << 40, shape, seed)]
    {
        let [a, b, c] = [0, 1 << 32, 1 << 34]
            .map(|offset| draw(&[1024], 1).offset(offset).on(target.device).run()?.to_bytes());
        let (a, b, c) = (a?, b?, c?);
        require!(a != b && b != c && a != c, "two runs are alike");
    }
    Ok(())
}

fn check_finds_one_bad_value_anywhere(target: &Target) -> Verdict {
    let shape = [301, 1031];
    let ends = (0..70).step_by(3).flat_map(|at| [at, 301 * 1031 - 1 - at]);
    for &dtype in DType::NUMERIC.iter().filter(|&&dtype| dtype != DType::F64 || !target.is_wgpu()) {
        let x = truespan::full(&shape, 0, dtype).on(target.device).run()?;
        let flat = x.reshape(&[x.count()])?;
        for position in ends.clone().chain([4095, 4096, 65_535, 65_536, 262_144]) {
            let kind = if dtype.is_float() { position as usize % 3 } else { 2 };
            let bad = Array::from_values(&[1], dtype, |_| [f64::NAN, f64::NEG_INFINITY, 1.0][kind]);
            upload(&bad.bytes, &flat.narrow(0, position, 1)?)?;
            let error = refusal(truespan::check(&x).max(0.5).on(target.device).run(), ErrorKind::BadTensor)?;
            let found = error.findings().cloned().unwrap_or_default();
            let expected = (std::array::from_fn(|at| u64::from(at == kind)), coordinates(&shape, position));
            require_eq!(
                (dtype, ([found.nan, found.infinite, found.out_of_range], found.index)),
                (dtype, expected)
            );
            upload(&vec![0; bad.size()], &flat.narrow(0, position, 1)?)?;
        }
        truespan::check(&x).max(0.5).on(target.device).run()?;
    }
    Ok(())
}

fn check_counts_a_huge_broadcast(target: &Target) -> Verdict {
    let row =
        Tensor::from_slice(&[0.0, f32::NAN, f32::INFINITY, 9.0, 9.0], &[5])?.to_device(target.device)?;
    let x = row.broadcast_to(&[1 << 40, 5])?;
    let error =
        refusal(truespan::check(&x).max(1).name("latents").on(target.device).run(), ErrorKind::BadTensor)?;
    let found = error.findings().cloned().unwrap_or_default();
    require_eq!(
        (found.nan, found.infinite, found.out_of_range, found.index),
        (1 << 40, 1 << 40, 2 << 40, vec![0, 1])
    );
    require!(error.to_string().contains("latents"), "the tensor is not named: {error}");
    Ok(())
}

fn many_merged_parts_do_not_stall(target: &Target) -> Verdict {
    let lse = constant(target, &[1, 1, 3], 0, DType::F32)?;
    let [one, two] = [1, 2].map(|value| constant(target, &[1, 1, 3, 4], value, DType::BF16));
    let (one, two) = (one?, two?);
    let outputs = [[&one; 256], [&two; 256]].concat();
    let merged = truespan::merge_attention(&outputs, &[&lse; 512]).on(target.device).run()?;
    require_eq!(reals(&merged)?, [1.5; 12]);
    Ok(())
}

/// The squares pass the range of f32. Zeros would look like a result.
fn norms_that_overflow_are_loud(target: &Target) -> Verdict {
    let x = Tensor::from_slice(&[1e20f32, -1e20], &[1, 2, 1])?.to_device(target.device)?;
    let row = x.reshape(&[2])?;
    for norm in [
        truespan::rms_norm(&row, None).run()?,
        truespan::layer_norm(&row, None, None).run()?,
        truespan::group_norm(&x, 1, None, None).run()?,
    ] {
        let seen = reals(&norm)?;
        require!(seen.iter().all(|value| value.is_nan()), "a norm gave {seen:?}");
    }
    Ok(())
}

/// A kernel that fills a ragged tile with zeros must not multiply them by its data.
fn infinity_stays_in_its_own_sums(target: &Target) -> Verdict {
    for row in rows().iter().filter(|row| {
        ["matmul", "linear", "conv", "patch_embed", "conv_grouped", "conv_depthwise", "conv_transpose"]
            .contains(&row.name)
    }) {
        for (&dtype, case) in row
            .dtypes
            .iter()
            .filter(|&&dtype| dtype.is_float() && target.covers(row, dtype))
            .flat_map(|dtype| row.small.iter().map(move |case| (dtype, case)))
        {
            let subject = Subject::new(target, row, case, dtype);
            let mut inputs = subject.inputs.clone();
            let x = &mut inputs[0];
            let (size, infinity) = (x.size(), x.format.encode(Value::Float(f64::INFINITY)).to_le_bytes());
            for position in [0, x.count() as usize - 1] {
                x.bytes[position * size..][..size].copy_from_slice(&infinity[..size]);
            }
            subject.with_inputs(inputs).verify(&subject.plain())?;
        }
    }
    Ok(())
}

fn founding_sizes_fit_the_scratch(target: &Target) -> Verdict {
    let of = |shape: &[u64], dtype| Tensor::placeholder(shape, dtype, target.device);
    let (a, v) = (of(&[12_347, 288_000], DType::F32)?, of(&[288_000, 1], DType::F32)?);
    let (heads, long) = (of(&[1, 56, 33_654, 128], DType::BF16)?, of(&[1, 56, 109_000, 128], DType::BF16)?);
    let (patches, embedding) =
        (of(&[500_000, 3, 2, 14, 14], DType::BF16)?, of(&[1280, 3, 2, 14, 14], DType::BF16)?);
    let (video, filters) =
        (of(&[1, 128, 49, 480, 864], DType::BF16)?, of(&[128, 128, 3, 3, 3], DType::BF16)?);
    for plan in [
        truespan::matmul(&a, &v).on(target.device).explain()?,
        truespan::attention(&heads, &heads, &heads).on(target.device).explain()?,
        truespan::attention(&long, &long, &long).on(target.device).explain()?,
        truespan::conv(&patches, &embedding, None).stride(&[2, 14, 14]).on(target.device).explain()?,
        truespan::conv(&video, &filters, None).padding(&[(1, 1)]).on(target.device).explain()?,
        truespan::conv(&video, &filters, None)
            .padding(&[(1, 1)])
            .padding_mode(PadMode::Edge)
            .on(target.device)
            .explain()?,
        truespan::group_norm(&video, 32, None, None).on(target.device).explain()?,
        truespan::cumsum(&a).on(target.device).explain()?,
    ] {
        require!(plan.scratch_bytes < 256_000_000, "too much scratch: {plan}");
    }
    Ok(())
}
