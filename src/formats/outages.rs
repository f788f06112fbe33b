//! The table of failures: `node,down,up`, with times in seconds from the start.

use std::path::Path;

use super::quantity::parse_seconds_or_zero;
use super::table::names::unprotect;
use super::table::numbers::{Notation, Unreadable};
use super::table::sheet::{Sheet, column_name};
use super::text::read_text;
use super::{InputError, Origin};
use crate::model::{Cluster, DenseId, Names, NodeId, Outage, Seconds};

const COLUMNS: [&str; 3] = ["node", "down", "up"];
const EXAMPLE: &str = "write the header node,down,up, and rows such as 7,3600,5400";

/// Outages of one node or core that overlap are joined.
pub fn read(path: &Path, cluster: &Cluster) -> Result<Vec<Outage>, InputError> {
    let (origin, text) = read_text(path)?;
    parse(&origin, &text, cluster)
}

fn parse(origin: &Origin, text: &str, cluster: &Cluster) -> Result<Vec<Outage>, InputError> {
    let sheet = Sheet::parse(origin, text, &COLUMNS)?;
    // Other columns, such as a fault's cause, say nothing that is simulated.
    let find = |name| sheet.header.filled().find(|(_, title)| column_name(title) == name);
    let (columns, header) =
        (COLUMNS.map(|name| Some(find(name)?.0)), origin.at_line(sheet.header.line));
    let [Some(node), Some(down), Some(up)] = columns else {
        let missing = COLUMNS[columns.iter().position(Option::is_none).unwrap_or_default()];
        return Err(header.error(format!("there is no `{missing}` column"), EXAMPLE));
    };
    if sheet.rows.is_empty() {
        return Err(header.error("there are no rows", EXAMPLE));
    }
    let mut names: Names<NodeId> = Names::default();
    for node in cluster.nodes.values() {
        names.intern(&node.name);
    }
    let notation = Notation::of(sheet.rows.iter().flat_map(|row| [row.cell(down), row.cell(up)]));

    let mut outages = Vec::with_capacity(sheet.rows.len());
    for row in &sheet.rows {
        let origin = origin.at_line(row.line);
        if let Some((stray, _)) =
            row.filled().find(|(column, _)| sheet.header.cell(*column).is_empty())
        {
            return Err(sheet.stray(row, stray));
        }
        let (node, core) = locate(unprotect(row.cell(node)), &names, cluster, &origin)?;
        let (down, up) =
            (time(row.cell(down), notation, &origin)?, time(row.cell(up), notation, &origin)?);
        if up < down {
            return Err(origin.error(
                "it comes up before it goes down",
                "correct the times, or swap the columns",
            ));
        }
        outages.push(Outage { node, core, down, up });
    }
    outages.sort_unstable();
    outages.dedup_by(|later, first| {
        let overlaps =
            (later.node, later.core) == (first.node, first.core) && later.down <= first.up;
        first.up = if overlaps { first.up.max(later.up) } else { first.up };
        overlaps
    });
    Ok(outages)
}

/// A number counts nodes from 0, or the cores of a machine that is one node.
fn locate(
    cell: &str,
    names: &Names<NodeId>,
    cluster: &Cluster,
    origin: &Origin,
) -> Result<(NodeId, Option<u32>), InputError> {
    let is_one_node = cluster.nodes.len() == 1;
    let (count, unit) = match is_one_node {
        true => (cluster.cores().0 as usize, "cores"),
        false => (cluster.nodes.len(), "nodes"),
    };
    match (names.find(cell), cell.trim_end_matches(".0").parse::<usize>()) {
        (Some(node), _) => Ok((node, None)),
        (None, Ok(number)) if number < count && is_one_node => Ok((NodeId(0), Some(number as u32))),
        (None, Ok(number)) if number < count => Ok((NodeId::from_index(number), None)),
        (None, Ok(number)) => Err(origin.error(
            format!("node {number} is beyond the machine, whose {count} {unit} count from 0"),
            "describe a larger one with --processors and --node-cores, or with --cluster",
        )),
        (None, Err(_)) => Err(origin.error(
            format!("the machine has no node {cell:?}"),
            "write a node's name from the cluster file, or its number from 0",
        )),
    }
}

fn time(cell: &str, notation: Notation, origin: &Origin) -> Result<Seconds, InputError> {
    match notation.number(cell) {
        Ok(seconds) if seconds.is_finite() && seconds >= 0.0 => Ok(Seconds(seconds.abs())),
        Err(Unreadable::Ambiguous) => Err(origin.error(
            format!("the mark in `{cell}` could be a decimal one, or separate thousands"),
            "write times without separators of thousands",
        )),
        _ => parse_seconds_or_zero(cell).map_err(|problem| {
            origin.error(problem, "count times from the start of the simulation")
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cores, Node};

    type Plain = (u32, Option<u32>, f64, f64);

    fn outages(text: &str, nodes: &[&str]) -> Result<Vec<Plain>, InputError> {
        let node =
            |name: &&str| Node { name: name.to_string(), cores: Cores(4), ..Node::default() };
        let cluster = Cluster::new(nodes.iter().map(node).collect());
        let plain = |outage: Outage| (outage.node.0, outage.core, outage.down.0, outage.up.0);
        Ok(parse(&Origin::new("f.csv"), text, &cluster)?.into_iter().map(plain).collect())
    }

    #[test]
    fn overlaps_are_joined_however_the_table_is_written() {
        let text = "Faults\n\nUp;Node;Down\n20;b;10\n1m;1;15,5\n30;1;25\n70;0;61\n";
        assert_eq!(
            outages(text, &["a", "b"]).unwrap(),
            [(0, None, 61.0, 70.0), (1, None, 10.0, 60.0)]
        );
        assert_eq!(
            outages("node,down,up,cause\n3.0,1,2,fan", &["a"]).unwrap(),
            [(0, Some(3), 1.0, 2.0)]
        );
    }

    #[test]
    fn mistakes_name_their_line() {
        for row in ["2,1,2", "c,1,2", "a,2,1", "a,1,", "a,-1,2", "a,1,inf", "a,1,2,3"] {
            let error = outages(&format!("node,down,up\n{row}"), &["a", "b"]).unwrap_err();
            assert_eq!(error.origin.line, Some(2), "{row}");
        }
    }
}
