//! A plot of error against offset, as SVG.

use std::ops::Range;

use super::outcome::Damage;
use crate::text::markup;
use crate::units;

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 260.0;
const ACROSS: Range<f64> = 70.0..WIDTH - 30.0;
/// Where the logarithmic scale lies. Errors that are not finite go above it, and those of zero below.
const DOWN: Range<f64> = 55.0..HEIGHT - 70.0;
const APART: f64 = 22.0;

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{}</text>"#, markup(text))
}

pub fn errors(damage: &Damage) -> String {
    let powers =
        || damage.samples.iter().filter_map(|sample| sample.1).filter(|&error| error > 0.0).map(f64::log10);
    let least = powers().reduce(f64::min).unwrap_or(0.0).floor();
    let most = powers().fold(least + 1.0, f64::max).ceil();
    let last = damage.samples.iter().map(|sample| sample.0).max().unwrap_or(0).max(1) as f64;
    let x = |offset: f64| ACROSS.start + offset / last * (ACROSS.end - ACROSS.start);
    let y = |power: f64| DOWN.end - (power - least) / (most - least) * (DOWN.end - DOWN.start);
    let (top, bottom) = (DOWN.start - APART, DOWN.end + APART);

    let decades = (least as i32..=most as i32).step_by(((most - least) / 5.0).ceil() as usize);
    let levels = decades
        .map(|power| (y(power.into()), format!("1e{power}")))
        .chain([(top, "NaN, ∞".into()), (bottom, "0".into())]);
    let level = |(y, name): (f64, String)| {
        format!(
            r#"<line x1="{}" x2="{}" y1="{y:.0}" y2="{y:.0}"/>{}"#,
            ACROSS.start,
            ACROSS.end,
            label(ACROSS.start - 8.0, y + 4.0, "end", &name)
        )
    };
    let tick = |offset: f64| label(x(offset), bottom + 20.0, "middle", &units::scaled(offset, ""));
    let quarters = if last < 8.0 { vec![0.0, 4.0] } else { vec![0.0, 1.0, 2.0, 3.0, 4.0] };
    let boundary = damage.boundary_offset.map(|offset| {
        let x = x(offset as f64);
        let name = label(x, 16.0, if x > WIDTH / 2.0 { "end" } else { "start" }, &damage.boundary);
        format!(r#"<line class="boundary" x1="{x:.1}" x2="{x:.1}" y1="22" y2="{bottom}"/>{name}"#)
    });
    let dot = |&(offset, error, is_wrong): &(u64, Option<f64>, bool)| {
        let y = error.map_or(top, |error| if error > 0.0 { y(error.log10()) } else { bottom });
        let (class, radius) = if is_wrong { ("wrong", 4) } else { ("right", 2) };
        format!(r#"<circle class="{class}" cx="{:.1}" cy="{y:.1}" r="{radius}"/>"#, x(offset as f64))
    };
    let caption = format!("absolute error against the offset in {}, in elements; red is wrong", damage.array);
    format!(
        r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{}">{}{}{}{}{}</svg>"#,
        markup(&caption),
        levels.map(level).collect::<String>(),
        quarters.into_iter().map(|quarter| tick(last * quarter / 4.0)).collect::<String>(),
        boundary.unwrap_or_default(),
        damage.samples.iter().map(dot).collect::<String>(),
        label(WIDTH / 2.0, HEIGHT - 6.0, "middle", &caption),
    )
}
