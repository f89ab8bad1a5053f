//! Columns of plain text.

/// Which edge of its column a cell keeps to.
#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

/// One line for the headings, and one for each row.
pub fn table<const N: usize>(
    columns: [(&str, Align); N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let headings = columns.map(|(heading, _)| heading.to_owned());
    let rows: Vec<_> = std::iter::once(headings).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: [String; N] = std::array::from_fn(|column| {
            let padding = " ".repeat(widths[column] - row[column].chars().count());
            match columns[column].1 {
                Align::Left => format!("{}{padding}", row[column]),
                Align::Right => format!("{padding}{}", row[column]),
            }
        });
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
