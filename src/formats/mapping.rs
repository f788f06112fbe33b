//! The table that says which measured app stands for each program or user of a log.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::table::names::unprotect;
use super::table::sheet::Sheet;
use super::text::read_text;
use super::{InputError, Origin};

const COLUMNS: [&str; 3] = ["program", "user", "app"];
const ANY: &str = "*";
const EXAMPLE: &str = "write the header program,app or user,app, and rows such as lmp,lammps";

#[derive(Debug)]
pub struct Mapping {
    /// Each row's app, in the file's order.
    apps: Vec<(String, Origin)>,
    /// Positions in `apps`, by program and then by user.
    rows: BTreeMap<String, BTreeMap<String, usize>>,
    /// Of columns that were passed over.
    pub warning: Option<InputError>,
}

impl Mapping {
    pub fn app(&self, program: &str, user: &str) -> Option<&str> {
        self.row(program, user).map(|row| self.apps[row].0.as_str())
    }

    /// The rows that none of these programs and users takes, in the file's order. One for the rest may be spare.
    pub fn unused<'log>(&self, jobs: impl Iterator<Item = (&'log str, &'log str)>) -> Vec<&Origin> {
        let mut rows = BTreeSet::from_iter(self.rows.values().flat_map(BTreeMap::values).copied());
        for row in jobs.chain([(ANY, ANY)]).filter_map(|(program, user)| self.row(program, user)) {
            rows.remove(&row);
        }
        rows.into_iter().map(|row| &self.apps[row].1).collect()
    }

    /// The closest row wins: for both, for the program, for the user, and then for the rest.
    fn row(&self, program: &str, user: &str) -> Option<usize> {
        [(program, user), (program, ANY), (ANY, user), (ANY, ANY)]
            .into_iter()
            .find_map(|(program, user)| self.rows.get(program)?.get(user))
            .copied()
    }

    /// The app of every row, in the file's order, so an app may come several times.
    pub fn apps(&self) -> impl Iterator<Item = (&str, &Origin)> {
        self.apps.iter().map(|(app, origin)| (app.as_str(), origin))
    }
}

pub fn read(path: &Path) -> Result<Mapping, InputError> {
    let (origin, text) = read_text(path)?;
    parse(&origin, &text)
}

fn parse(origin: &Origin, text: &str) -> Result<Mapping, InputError> {
    let sheet = Sheet::parse(origin, text, &COLUMNS).map_err(|error| match error.origin.line {
        None => error.origin.error(error.problem, EXAMPLE),
        Some(_) => error,
    })?;
    let columns = sheet.locate(&COLUMNS)?;
    let header = origin.at_line(sheet.header.line);
    match columns {
        [_, _, None] => return Err(header.error("there is no `app` column", EXAMPLE)),
        [None, None, _] => return Err(header.error("there is no `program` or `user`", EXAMPLE)),
        _ if sheet.rows.is_empty() => return Err(header.error("there are no rows", EXAMPLE)),
        _ => {}
    }
    let mut mapping =
        Mapping { apps: Vec::new(), rows: BTreeMap::new(), warning: sheet.warning(&COLUMNS) };
    for row in &sheet.rows {
        let origin = origin.at_line(row.line);
        let [program, user, app] =
            columns.map(|column| column.map_or("", |column| unprotect(row.cell(column))));
        if app.is_empty() {
            return Err(origin.error("this row has no app", "name a measured app, or remove it"));
        }
        if program.is_empty() && user.is_empty() {
            return Err(origin.error("this row has no program or user", "write * for the rest"));
        }
        let [program, user] = [program, user].map(|name| if name.is_empty() { ANY } else { name });
        let users = mapping.rows.entry(program.to_owned()).or_default();
        let first = *users.entry(user.to_owned()).or_insert(mapping.apps.len());
        if let Some((other, earlier)) = mapping.apps.get(first).filter(|first| first.0 != app) {
            let line = earlier.line.unwrap_or(1);
            return Err(origin.error(
                format!("line {line} already gives these jobs the app `{other}`"),
                "remove one of the two rows",
            ));
        }
        mapping.apps.push((app.to_owned(), origin));
    }
    Ok(mapping)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping(text: &str) -> Result<Mapping, InputError> {
        parse(&Origin::new("apps.csv"), text)
    }

    #[test]
    fn the_closest_row_wins() {
        let all = mapping("program,user,app\n*,,rest\n,ann,anns\nlmp,,md\nlmp,bo,bos\n").unwrap();
        let jobs = [("lmp", "bo"), ("lmp", "ann"), ("xz", "ann"), ("", "")];
        let apps = jobs.map(|(program, user)| all.app(program, user).unwrap());
        assert_eq!(apps, ["bos", "md", "anns", "rest"]);
        let some = mapping("App;User\nmd;7\n").unwrap();
        assert_eq!([some.app("x", "7"), some.app("7", "8")], [Some("md"), None]);
        assert_eq!(some.apps().next().unwrap().1.line, Some(2));
    }

    #[test]
    fn mistakes_name_their_line() {
        for (text, line) in [
            ("program,app\na,x\na,y", 3),
            ("program,app\na,", 2),
            ("program,app\n,x", 2),
            ("program,user\na,x", 1),
            ("progam,app\na,x", 1),
            ("program,app\n", 1),
        ] {
            assert_eq!(mapping(text).unwrap_err().origin.line, Some(line), "{text}");
        }
    }
}
