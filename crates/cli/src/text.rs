//! Text from a framework or a file stays text, wherever it is shown.

/// Without control characters, which a terminal would obey and XML cannot hold. Line ends stay.
pub fn plain(text: &str) -> String {
    let is_shown = |c: char| {
        c == '\n'
            || !(c.is_control()
                || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}'))
    };
    text.chars().map(|c| if is_shown(c) { c } else { char::REPLACEMENT_CHARACTER }).collect()
}

/// The start of a text, on one line.
pub fn line(text: &str, most: usize) -> String {
    let whole = plain(text).replace('\n', " ");
    whole.char_indices().nth(most).map_or_else(|| whole.clone(), |(end, _)| format!("{}…", &whole[..end]))
}

/// For the content or a quoted attribute of HTML or XML.
pub fn markup(text: &str) -> String {
    let escapes = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    escapes.into_iter().fold(plain(text), |text, (c, escape)| text.replace(c, escape))
}

/// A Markdown block whose fence is longer than any run of backticks inside.
pub fn fenced(text: &str, language: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", plain(text).trim_end())
}
