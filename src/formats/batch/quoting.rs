//! Putting a value into shell code so that it stays text, wherever its placeholder stands.

use super::shell::Place;

/// What a value needs at one place in a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// No shell reads this text.
    Verbatim,
    Bare,
    /// Bare, but even a plain value would merge with its neighbour, as in `$name{}` or `{}>out`.
    Glued,
    Single,
    Double,
    /// Backticks, `${...}`, arithmetic, comments and here-documents, where quotes do not protect.
    /// Only plain values may stand here.
    Fragile,
    /// As `Fragile`, in code whose syntax could not be followed.
    Unknown,
}

/// Whether no shell gives any of these bytes a meaning.
pub fn is_plain(value: &[u8]) -> bool {
    value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-./+:@".contains(byte))
}

/// Whether it has the form that arithmetic would run, as in `a[$(command)]`.
pub fn has_command_in_subscript(value: &[u8]) -> bool {
    value.iter().skip_while(|&&byte| byte != b'[').any(|byte| b"$`".contains(byte))
}

/// Whether a second reading of it by the shell could run a command, or end a quotation.
pub fn could_run(value: &[u8]) -> bool {
    value.iter().any(|byte| b"$`()[]<>;&|'\"\\\n".contains(byte))
}

impl Quoting {
    /// What a value needs at `place`, between the code `before` and `after` it.
    pub fn at(place: Place, before: &[u8], after: &[u8]) -> Self {
        match place {
            Place::Single => Self::Single,
            Place::Double => Self::Double,
            Place::Fragile | Place::Escaped => Self::Fragile,
            Place::Unknown => Self::Unknown,
            Place::Bare if ends_in_variable(before) || matches!(after, [b'<' | b'>', ..]) => {
                Self::Glued
            }
            Place::Bare => Self::Bare,
        }
    }

    pub fn write(self, value: &[u8], output: &mut Vec<u8>) {
        let (open, close): (&[u8], &[u8]) = match self {
            Self::Verbatim | Self::Fragile | Self::Unknown => return output.extend(value),
            Self::Bare if is_plain(value) && !value.is_empty() => (b"", b""),
            Self::Bare | Self::Glued => (b"'", b"'"),
            Self::Single => (b"", b""),
            Self::Double if is_plain(value) && !ends_in_variable(output) => (b"", b""),
            Self::Double => (b"\"'", b"'\""),
        };
        output.extend(open);
        for &byte in value {
            if byte == b'\'' { output.extend(br"'\''") } else { output.push(byte) }
        }
        output.extend(close);
    }
}

fn ends_in_variable(code: &[u8]) -> bool {
    code.iter().rfind(|&&byte| !byte.is_ascii_alphanumeric() && byte != b'_') == Some(&b'$')
}
