//! Slurm's lists of hosts, such as `cpn-[01-02,5],x`.

const MOST_HOSTS: usize = 200_000;
const LONGEST_NAME: usize = 255;

/// Every name, in order. `None` if the list is malformed or past the limits.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut is_inside = false;
    let patterns = list.split(|character| {
        is_inside = character == '[' || (is_inside && character != ']');
        character == ',' && !is_inside
    });
    let mut hosts = Vec::new();
    for pattern in patterns {
        hosts.extend(expand_pattern(pattern.trim(), MOST_HOSTS - hosts.len())?);
    }
    Some(hosts)
}

/// A pattern may have several brackets, as in `rack[1-2]n[1-4]`.
fn expand_pattern(pattern: &str, most: usize) -> Option<Vec<String>> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']')?;
        let numbers = numbers(ranges, most / names.len())?;
        if names[0].len() + before.len() > LONGEST_NAME {
            return None;
        }
        let longer = |name| numbers.iter().map(move |number| format!("{name}{before}{number}"));
        names = names.iter().flat_map(longer).collect();
        rest = after;
    }
    let is_sound = !pattern.is_empty() && rest.len() <= LONGEST_NAME && !rest.contains([']', ' ']);
    (is_sound && most > 0).then(|| names.into_iter().map(|name| name + rest).collect())
}

/// Each is padded with zeros to the width of its range's first number.
fn numbers(ranges: &str, most: usize) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let (width, low, high) = (low.len(), low.parse::<u64>().ok()?, high.parse::<u64>().ok()?);
        if high.checked_sub(low)? >= (most - numbers.len()) as u64 || width > 20 {
            return None;
        }
        numbers.extend((low..=high).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_padding() {
        for (list, names) in [
            ("cpn-[01-02,5],x", "cpn-01 cpn-02 cpn-5 x"),
            ("n[9-10]", "n9 n10"),
            ("r[1-2]n[1,3]-ib", "r1n1-ib r1n3-ib r2n1-ib r2n3-ib"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), names);
        }
    }

    #[test]
    fn broken_and_endless_lists_are_refused() {
        for list in ["n[1-", "n]", "n[]", "n[3-1]", "a,,b", "n[1-9999999999]", "a[1-999]b[1-999]"] {
            assert_eq!(expand(list), None, "{list}");
        }
    }
}
