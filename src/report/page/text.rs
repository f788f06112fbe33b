//! Names and numbers, short enough for a page.

use crate::model::Cores;
use crate::report::words;

const LONGEST_NAME: usize = 60;

/// Counts letters and not columns, so that those without width cannot swell the page.
pub fn clip(text: &str, most: usize) -> String {
    let mut clipped = String::new();
    for (index, letter) in text.chars().enumerate() {
        match letter {
            _ if index == most => return clipped + "…",
            // These would reverse the text around them, or are not allowed in XML.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
                clipped.extend(letter.escape_default())
            }
            _ if letter.is_control() => clipped.extend(letter.escape_default()),
            _ => clipped.push(letter),
        }
    }
    clipped
}

/// The middle of a long one goes, since jobs of one command differ at their ends.
pub fn name(name: &str) -> String {
    let (letters, half) = (name.chars().count(), LONGEST_NAME / 2);
    if letters <= LONGEST_NAME {
        return clip(name, LONGEST_NAME);
    }
    clip(name, half) + &clip(&String::from_iter(name.chars().skip(letters - half)), half)
}

/// In pixels of a chart's text. The reader's font is unknown, so this goes by a wide one.
pub fn width(text: &str) -> f64 {
    let of_letter = |letter: char| match letter {
        ' ' | '.' | ',' | ':' | '-' | '/' | 'f' | 'i' | 'j' | 'l' | 'r' | 't' => 4.8,
        'm' | 'w' | 'M' | 'W' | '%' | '@' => 12.0,
        'a'..='z' | '0'..='9' => 7.7,
        _ if letter.is_ascii() => 9.6,
        _ => 12.0,
    };
    text.chars().map(of_letter).sum()
}

/// As much of both ends of `text` as fits.
pub fn fit(text: &str, pixels: f64) -> String {
    let letters = Vec::from_iter(name(text).chars());
    let mut kept = letters.len().min(LONGEST_NAME);
    loop {
        let fitted = if kept == letters.len() {
            String::from_iter(&letters)
        } else {
            let (head, tail) = (&letters[..kept.div_ceil(2)], &letters[letters.len() - kept / 2..]);
            String::from_iter(head.iter().chain(&['…']).chain(tail))
        };
        if kept == 0 || width(&fitted) <= pixels {
            return fitted;
        }
        kept -= 1;
    }
}

pub fn percent(part: f64) -> String {
    // Adding zero turns a negative zero into the usual one.
    format!("{:.1}%", (part * 1000.0).round() / 10.0 + 0.0)
}

pub fn cores(cores: Cores) -> String {
    words::count(cores.0 as usize, "core")
}
