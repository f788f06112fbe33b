//! What a placeholder does to its value: it takes a part of a path, or edits it as under GNU parallel's `--plus`.

use std::borrow::Cow;

use regex::bytes::Captures;

use super::lookalikes::Doubt;
use crate::formats::pattern::Pattern;

#[derive(Debug, PartialEq)]
pub enum Edit {
    Whole,
    WithoutExtension,
    FileName,
    Folder,
    Stem,
    Further(Box<Further>),
}

#[derive(Debug, PartialEq)]
pub enum Further {
    /// The first group, or nothing if the pattern does not match.
    Extract(Pattern),
    /// Rewrites the first match, or all.
    Rewrite { pattern: Pattern, with: Rewriting, is_for_all: bool },
    /// For an empty value.
    Default(Vec<u8>),
    /// Where it starts, and its greatest length.
    Slice(usize, usize),
    /// With zeroes before it, up to this length.
    Padded(usize),
}

#[derive(Debug, PartialEq)]
pub enum Rewriting {
    Text(Vec<u8>),
    FirstGroup,
    UpperCase,
    LowerCase,
}

impl Edit {
    /// `suffix` is what follows the name or number in a placeholder. `None` if it is no edit.
    pub fn parse(suffix: &str, has_plus: bool) -> Result<Option<Self>, Doubt> {
        Ok(Some(match suffix {
            "" => Self::Whole,
            "." => Self::WithoutExtension,
            "/" => Self::FileName,
            "//" => Self::Folder,
            "/." => Self::Stem,
            _ => match has_plus.then(|| Further::parse(suffix)).flatten() {
                Some(Ok(further)) => Self::Further(further.into()),
                Some(Err(_)) => {
                    let problem = format!("{{{suffix}}} has a bad regular expression");
                    return Err((
                        problem,
                        r"put \ before a sign that stands for itself".to_owned(),
                    ));
                }
                None => return Ok(None),
            },
        }))
    }

    pub fn padded(length: usize) -> Self {
        Self::Further(Further::Padded(length).into())
    }

    /// These follow GNU parallel, which differs from `Path` on `.bashrc` and `folder/`.
    pub fn of<'value>(&self, path: &'value [u8]) -> Cow<'value, [u8]> {
        let name_start =
            |path: &[u8]| path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1);
        let trimmed_length = |path: &[u8]| {
            path.iter().rposition(|&byte| byte != b'/').map_or(path.len().min(1), |at| at + 1)
        };
        let extension = || match path.iter().rposition(|byte| b"./".contains(byte)) {
            Some(dot) if path[dot] == b'.' => dot,
            _ => path.len(),
        };
        Cow::Borrowed(match self {
            Self::Whole => path,
            Self::FileName => &path[name_start(path)..],
            Self::WithoutExtension => &path[..extension()],
            Self::Stem => &path[name_start(path)..extension()],
            Self::Folder => match &path[..name_start(&path[..trimmed_length(path)])] {
                [] => b".",
                folder => &folder[..trimmed_length(folder)],
            },
            Self::Further(further) => return further.of(path),
        })
    }
}

impl Further {
    fn parse(suffix: &str) -> Option<Result<Self, regex::Error>> {
        let rewrite = |pattern: String, with, is_for_all| {
            Some(Pattern::new(&pattern).map(|pattern| Self::Rewrite { pattern, with, is_for_all }))
        };
        let text = |text: &str| Rewriting::Text(text.into());
        let extensions = |dots: &str| vec!["[^/.]*"; dots.len()].join(r"\.");
        let sign = ["##", "%%", "^^", ",,", ":-", "//", "/#", "/%"];
        let sign = sign.into_iter().find(|sign| suffix.starts_with(sign)).or(suffix.get(..1))?;
        match (sign, &suffix[sign.len()..]) {
            (_, "") => None,
            ("+", "/") => Some(Pattern::new("(?s)(.*)/").map(Self::Extract)),
            ("+", ".") => Some(Pattern::new(r"(?s).*\.(.*)").map(Self::Extract)),
            ("+", dots @ (".." | "...")) => {
                Some(Pattern::new(&format!(r"\.({})$", extensions(dots))).map(Self::Extract))
            }
            (".", "." | "..") => rewrite(format!(r"\.{}$", extensions(suffix)), text(""), false),
            ("/", dots @ (".." | "...")) => {
                rewrite(format!(r"(?s)^.*/|\.{}$", extensions(dots)), text(""), true)
            }
            (":-", default) => Some(Ok(Self::Default(default.into()))),
            (":", range) => Some(Ok(match range.split_once(':') {
                Some((start, length)) => Self::Slice(start.parse().ok()?, length.parse().ok()?),
                None => Self::Slice(range.parse().ok()?, usize::MAX),
            })),
            ("#", pattern) => rewrite(format!("^(?U:{pattern})"), text(""), false),
            ("##", pattern) => rewrite(format!("^(?:{pattern})"), text(""), false),
            ("%", pattern) => rewrite(format!("(.*)(?U:{pattern})$"), Rewriting::FirstGroup, false),
            ("%%", pattern) => rewrite(format!("(?:{pattern})$"), text(""), false),
            ("^", pattern) => rewrite(format!("^(?:{pattern})"), Rewriting::UpperCase, false),
            ("^^", pattern) => rewrite(pattern.into(), Rewriting::UpperCase, true),
            (",", pattern) => rewrite(format!("^(?:{pattern})"), Rewriting::LowerCase, false),
            (",,", pattern) => rewrite(pattern.into(), Rewriting::LowerCase, true),
            ("/" | "//" | "/#" | "/%", rest) => {
                let (pattern, with) = rest.split_once('/').filter(|(it, _)| !it.is_empty())?;
                let pattern = match sign {
                    "/#" => format!("^(?:{pattern})"),
                    "/%" => format!("(?:{pattern})$"),
                    _ => pattern.into(),
                };
                rewrite(pattern, text(with), sign == "//")
            }
            _ => None,
        }
    }

    fn of<'value>(&self, value: &'value [u8]) -> Cow<'value, [u8]> {
        match self {
            Self::Extract(pattern) => {
                let group = pattern.captures(value).and_then(|groups| groups.get(1));
                group.map_or(&[][..], |group| group.as_bytes()).into()
            }
            Self::Rewrite { pattern, with, is_for_all } => {
                pattern.replacen(value, usize::from(!is_for_all), |found: &Captures| match with {
                    Rewriting::Text(text) => text.clone(),
                    Rewriting::FirstGroup => found[1].to_vec(),
                    Rewriting::UpperCase => found[0].to_ascii_uppercase(),
                    Rewriting::LowerCase => found[0].to_ascii_lowercase(),
                })
            }
            Self::Default(default) if value.is_empty() => default.clone().into(),
            Self::Default(_) => value.into(),
            &Self::Slice(start, length) => {
                let rest = value.get(start..).unwrap_or_default();
                rest[..length.min(rest.len())].into()
            }
            Self::Padded(length) => {
                [&b"0".repeat(length.saturating_sub(value.len())), value].concat().into()
            }
        }
    }
}
