//! Aligned columns, with no rules.

use std::fmt::{self, Display};

use console::measure_text_width;

pub fn table<Cells: IntoIterator<Item: ToString>>(
    header: impl IntoIterator<Item: ToString>,
    rows: impl IntoIterator<Item = Cells>,
) -> String {
    fn texts(cells: impl IntoIterator<Item: ToString>) -> Vec<String> {
        cells.into_iter().map(|cell| cell.to_string()).collect()
    }
    let rows = Vec::from_iter([texts(header)].into_iter().chain(rows.into_iter().map(texts)));
    Table(|| rows.iter()).to_string()
}

/// A table that is never in memory whole. Its rows are made twice: to be measured, and to be written.
pub struct Table<MakeRows>(pub MakeRows);

impl<MakeRows, Rows> Display for Table<MakeRows>
where
    MakeRows: Fn() -> Rows,
    Rows: Iterator<Item: AsRef<[String]>>,
{
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = Vec::new();
        for row in self.0() {
            widths.resize(widths.len().max(row.as_ref().len()), 0);
            for (width, cell) in widths.iter_mut().zip(row.as_ref()) {
                *width = width_of(cell).max(*width);
            }
        }
        let mut line = String::new();
        for row in self.0() {
            for (width, cell) in widths.iter().zip(row.as_ref()) {
                line += cell;
                line.extend(std::iter::repeat_n(' ', width.saturating_sub(width_of(cell)) + 1));
            }
            formatter.write_str(line.trim_end_matches(' '))?;
            line.replace_range(.., "\n");
        }
        Ok(())
    }
}

fn width_of(cell: &str) -> usize {
    if cell.is_ascii() { cell.len() } else { measure_text_width(cell) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_on_a_terminal_and_no_line_ends_in_spaces() {
        let text = table(["A", "B", "C"], [["日本", "x", ""], ["", "long", "z"]]);
        assert_eq!(text, "A    B    C\n日本 x\n     long z");
    }
}
