// 64-bit integers as two words, the low one first. They wrap.

alias Wide = vec2<u32>;

fn widen(value: i32) -> Wide {
    return Wide(u32(value), u32(value >> 31));
}

fn wide_add(a: Wide, b: Wide) -> Wide {
    let low = a.x + b.x;
    return Wide(low, a.y + b.y + u32(low < a.x));
}

fn wide_negate(a: Wide) -> Wide {
    return wide_add(~a, Wide(1, 0));
}

fn full_product(a: u32, b: u32) -> Wide {
    let halves_a = vec2(a & 0xffff, a >> 16);
    let halves_b = vec2(b & 0xffff, b >> 16);
    let first = halves_a.y * halves_b.x + ((halves_a.x * halves_b.x) >> 16);
    let second = halves_a.x * halves_b.y + (first & 0xffff);
    return Wide(a * b, halves_a.y * halves_b.y + (first >> 16) + (second >> 16));
}

fn wide_multiply(a: Wide, b: Wide) -> Wide {
    return full_product(a.x, b.x) + Wide(0, a.x * b.y + a.y * b.x);
}

// The upper half of the unsigned 128-bit product.
fn high_product(a: Wide, b: Wide) -> Wide {
    let first = wide_add(full_product(a.y, b.x), Wide(full_product(a.x, b.x).y, 0));
    let second = wide_add(full_product(a.x, b.y), Wide(first.x, 0));
    return wide_add(wide_add(full_product(a.y, b.y), Wide(first.y, 0)), Wide(second.y, 0));
}

// `distance` is below 64.
fn wide_shift_left(a: Wide, distance: u32) -> Wide {
    if distance >= 32 {
        return Wide(0, a.x << (distance - 32));
    }
    return Wide(a.x << distance, (a.y << distance) | (a.x >> 1 >> (31 - distance)));
}

fn is_below_unsigned(a: Wide, b: Wide) -> bool {
    return a.y < b.y || (a.y == b.y && a.x < b.x);
}

fn is_below(a: Wide, b: Wide) -> bool {
    return is_below_unsigned(a ^ Wide(0, 0x80000000), b ^ Wide(0, 0x80000000));
}
