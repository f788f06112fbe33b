//! Machines other than this one, from a TOML cluster file or from values.

mod layout;

use std::collections::BTreeMap;
use std::path::Path;

use self::layout::Layout;
use super::toml_file::{Entry, Schema, TomlFile, set};
use super::{InputError, Origin};
use crate::model::{Bytes, Cache, CacheControl, Cores, Node, WayCurve};

const MOST_NODES: usize = 1_000_000;
const MOST_CORES: u64 = 100_000_000;
/// Of nodes with a topology, which lists each core.
const MOST_LISTED_CORES: u64 = 2_000_000;
const MOST_WAYS: u32 = WayCurve::MOST_WAYS;
/// Names are copied for every node of a group.
const LONGEST_NAMES: usize = 1000;
const EXAMPLE: &str = "start each kind of node with [[node]], then name = \"old\" and cores = 20";

/// One `[[node]]` table.
#[derive(Default)]
struct Group {
    name: Option<String>,
    count: Option<u32>,
    machine: Option<String>,
    caches: Option<u32>,
    ways: Option<Cache>,
    classes: Option<u32>,
    cache: Option<Bytes>,
    memory: Option<Bytes>,
    gpus: Option<u32>,
    partitions: Option<Vec<String>>,
}

const SCHEMA: Schema<Group> = Schema {
    place: "[[node]]",
    keys: &[
        ("name", r#""old""#, |entry, group| set(&mut group.name, entry.filled())),
        ("count", "10", |entry, group| set(&mut group.count, entry.count(1))),
        ("machine", r#""skylake""#, |entry, group| set(&mut group.machine, entry.filled())),
        // The layout reads this, as its mistakes may be on lines of their own.
        ("cores", "20", |_, _| Ok(())),
        ("ways", r#"11, or "any" for a cache that divides at will"#, |entry, group| {
            set(&mut group.ways, ways(entry))
        }),
        ("classes", "16", |entry, group| set(&mut group.classes, entry.count(1))),
        ("cache", r#""32M""#, |entry, group| set(&mut group.cache, entry.bytes())),
        ("caches", "2", |entry, group| set(&mut group.caches, entry.count(1))),
        ("memory", r#""192G""#, |entry, group| set(&mut group.memory, memory(entry))),
        ("gpus", "4", |entry, group| set(&mut group.gpus, entry.count(0))),
        ("partition", r#""main" or ["main", "debug"]"#, |entry, group| {
            set(&mut group.partitions, entry.each(Entry::filled))
        }),
    ],
    synonyms: &[
        ("name", &["host", "hostname"]),
        ("count", &["copies", "nodes", "number", "replicas"]),
        ("machine", &["type", "kind", "model"]),
        ("cores", &["cpus", "cpu", "ncpus", "processors", "threads", "core_types"]),
        ("ways", &["cache_ways"]),
        ("classes", &["closids", "num_closids"]),
        ("cache", &["llc", "l3", "cache_size"]),
        ("caches", &["sockets", "llcs", "domains"]),
        ("memory", &["ram"]),
        ("gpus", &["gres"]),
        ("partition", &["queue", "queues"]),
    ],
};

fn ways(entry: Entry) -> Result<Cache, String> {
    let text = entry.text()?;
    if text.eq_ignore_ascii_case("any") {
        return Ok(Cache::Divisible);
    }
    let ways = text.parse().ok().filter(|ways| (1..=MOST_WAYS).contains(ways));
    let ways =
        ways.ok_or_else(|| format!("`{text}` is not a whole number from 1 to {MOST_WAYS}"))?;
    Ok(cache_of(ways))
}

fn cache_of(ways: u32) -> Cache {
    Cache::Ways(CacheControl { ways, classes: ways, least_ways: 1 })
}

fn memory(entry: Entry) -> Result<Bytes, String> {
    Ok(entry.bytes()?.min(Bytes::UNLIMITED))
}

/// The nodes in the file's order. Those of a group are named `old-1`, `old-2` and so on.
pub fn read(path: &Path) -> Result<Vec<Node>, InputError> {
    let file = TomlFile::read(path, "node")?;
    let locate = |offset| file.locate(offset);
    let mut cluster = Builder::default();
    for (key, value) in &file.parse(&(0..file.text.len()))? {
        if key.get_ref() != "node" {
            let problem = format!("unknown key `{}`", key.get_ref());
            return Err(locate(key.span().start).error(problem, EXAMPLE));
        }
        let tables = Entry { value, locate: &locate }.items();
        tables.into_iter().try_for_each(|table| cluster.add(table))?;
    }
    if cluster.nodes.is_empty() {
        return Err(file.origin.error("it has no nodes", EXAMPLE));
    }
    Ok(cluster.nodes)
}

/// Some keys of a `[[node]]`, not yet checked.
#[derive(Clone, Debug)]
pub struct StatedNode {
    pub name: String,
    pub cores: u32,
    pub count: u32,
    pub machine: Option<String>,
    pub memory: Option<u64>,
    pub ways: Option<u32>,
}

pub fn from_values(nodes: &[StatedNode]) -> Result<Vec<Node>, InputError> {
    if nodes.is_empty() {
        return Err(Origin::new("the study's nodes").error("there are none", "give at least one"));
    }
    let mut cluster = Builder::default();
    for (stated, number) in nodes.iter().zip(1..) {
        let StatedNode { name, cores, count, machine, memory, ways } = stated.clone();
        let origin = Origin::new(&format!("node {number}"));
        let is_name = |name: &String| !name.trim().is_empty();
        origin.check(&[
            ("name", is_name(&name), "give text that is not blank"),
            ("machine", machine.iter().all(is_name), "give text that is not blank"),
            ("cores", (1..=1_000_000).contains(&cores), "give a number from 1 to 1,000,000"),
            ("count", count > 0, "give a number from 1 up"),
            ("memory", memory != Some(0), "give a number of bytes above zero"),
            ("ways", (1..=MOST_WAYS).contains(&ways.unwrap_or(1)), "give a number from 1 to 64"),
        ])?;
        let node = Node {
            name,
            machine: machine.unwrap_or_default(),
            cores: Cores(cores),
            cache: ways.map(cache_of).unwrap_or_default(),
            memory: memory.map_or(Bytes::UNLIMITED, Bytes).min(Bytes::UNLIMITED),
            ..Node::default()
        };
        cluster.add_copies(node, count, &origin)?;
    }
    Ok(cluster.nodes)
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    /// The line that gave each name, if a file did.
    lines: BTreeMap<String, Option<usize>>,
    cores: u64,
    listed_cores: u64,
}

impl Builder {
    fn add(&mut self, table: Entry) -> Result<(), InputError> {
        let mut group = Group::default();
        SCHEMA.apply(table, &mut group)?;
        let origin = table.origin();
        let missing = |key, example| table.missing("this node", key, example);
        let node_keys = Vec::from_iter(SCHEMA.keys.iter().map(|key| key.0));
        let layout =
            table.field("cores").map(|cores| Layout::read(cores, &node_keys)).transpose()?;
        let name = group.name.ok_or_else(|| missing("name", "\"old\""))?;
        let layout = layout.ok_or_else(|| missing("cores", "20"))?;
        if group.machine.is_some() && !layout.machines.is_empty() {
            return Err(origin.error(
                "this node has a `machine`, and so has each of its core types",
                "leave out the node's own",
            ));
        }
        let mut machines = group.machine.into_iter().chain(layout.machines.iter().cloned());
        let node = Node {
            name,
            machine: machines.next().unwrap_or_default(),
            other_machines: machines.collect(),
            cores: layout.cores(),
            topology: layout.topology(group.caches.unwrap_or(1), table)?,
            cache: match (group.ways, group.classes) {
                (Some(Cache::Ways(control)), Some(classes)) => {
                    Cache::Ways(CacheControl { classes, ..control })
                }
                (_, Some(_)) => return Err(missing("ways", "11")),
                (cache, None) => cache.unwrap_or_default(),
            },
            cache_size: group.cache,
            memory: group.memory.unwrap_or(Bytes::UNLIMITED),
            gpus: group.gpus.unwrap_or(0),
            partitions: group.partitions.unwrap_or_default(),
            ..Node::default()
        };
        self.add_copies(node, group.count.unwrap_or(1), &origin)
    }

    fn add_copies(&mut self, node: Node, count: u32, origin: &Origin) -> Result<(), InputError> {
        let names = [&node.name, &node.machine]
            .into_iter()
            .chain(&node.other_machines)
            .chain(&node.partitions);
        if names.map(String::len).sum::<usize>() > LONGEST_NAMES {
            return Err(origin.error("this node's names take over 1,000 bytes", "shorten them"));
        }
        self.cores += u64::from(count) * u64::from(node.cores.0);
        if self.nodes.len() + count as usize > MOST_NODES || self.cores > MOST_CORES {
            return Err(origin.error(
                "the cluster has over 1,000,000 nodes or 100,000,000 cores",
                "lower `count`, or `cores`, which is for one node",
            ));
        }
        if node.topology.is_some() {
            self.listed_cores += u64::from(count) * u64::from(node.cores.0);
        }
        if self.listed_cores > MOST_LISTED_CORES {
            return Err(origin.error(
                "nodes with several core types or caches have over 2,000,000 cores in all",
                "lower `count`, or describe each core type as nodes of its own",
            ));
        }
        for number in 1..=count {
            let mut node = node.clone();
            if count > 1 {
                node.name = format!("{}-{number}", node.name);
            }
            if let Some(first) = self.lines.insert(node.name.clone(), origin.line) {
                let clash = first.map_or("an earlier node is also".to_owned(), |line| {
                    format!("line {line} already has a node")
                });
                return Err(origin.error(
                    format!("{clash} named `{}`", node.name),
                    "give each node its own name, or use `count` for nodes that are alike",
                ));
            }
            self.nodes.push(node);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::CpuSet;

    fn parse(text: &str) -> Result<Vec<Node>, InputError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path())
    }

    #[test]
    fn groups_are_numbered_and_a_single_node_keeps_its_name() {
        let nodes = parse(include_str!("../../../examples/logs/cluster.toml")).unwrap();
        let names = Vec::from_iter(nodes.iter().map(|node| node.name.as_str()));
        assert_eq!(names, ["old-1", "old-2", "old-3", "big"]);
        let (old, big) = (&nodes[2], &nodes[3]);
        assert_eq!(
            (old.cores, old.cache.ways(), old.memory),
            (Cores(8), Some(11), Bytes::UNLIMITED)
        );
        assert_eq!((big.gpus, big.memory), (2, Bytes::gibibytes(128)));
        assert_eq!([old.partitions.join(","), big.partitions.join(",")], ["main", "main,gpu"]);
    }

    #[test]
    fn core_types_are_read_in_every_spelling() {
        let inline = "[[node]]\nname = 'a'\ncaches = 2\n\
                      cores = [{ machine = 'big', count = 2 }, { machine = 'little', count = 6 }]\n";
        let node = parse(inline).unwrap().remove(0);
        assert_eq!((node.machine.as_str(), node.cores), ("big", Cores(8)));
        assert_eq!(node.other_machines, ["little"]);
        let shown = |level: &[CpuSet]| format!("{level:?}");
        let topology = node.topology.as_ref().unwrap();
        assert_eq!(shown(&topology.core_types), "[{0-1}, {2-7}]");
        assert_eq!(shown(&topology.caches), "[{0-3}, {4-7}]");

        let headed = "[[node]]\nname = 'a'\ncaches = 2\n[[node.cores]]\nmachine = 'big'\ncount = 2\n\
                      [[node.cores]]\ncount = 6 # slow\nmachine = 'little'";
        for text in [
            headed.to_owned(),
            format!("\u{feff}{}", headed.replace('\n', " \r\n\r\n\t")),
            inline.replace("}, ", "},\n  ").replace("}]", "},\n]"),
            inline.replace("= 2", "= \"2\"").replace(" = ", "="),
        ] {
            assert_eq!(parse(&text).unwrap(), std::slice::from_ref(&node), "{text}");
        }
    }

    #[test]
    fn a_list_of_one_type_is_a_plain_node() {
        assert_eq!(
            parse("[[node]]\nname = 'a'\ncores = [{ machine = 'big', count = 2000 }]").unwrap(),
            parse("[[node]]\nname = 'a'\nmachine = 'big'\ncores = 2000").unwrap()
        );
    }

    #[test]
    fn mistakes_name_their_line_and_a_remedy() {
        for (rest, line, words) in [
            ("cpus = 4", 3, "did you mean `cores`?"),
            ("cores = 0", 3, "cores = 20"),
            ("cores = 4\nways = 65", 4, "from 1 to 64"),
            ("cores = 4\nmemory = 64", 4, "needs a unit"),
            ("cores = 4\ncores = 4", 4, "start each node with [[node]]"),
            ("cores = [4, 12]", 3, "needs a `machine` and a `count`"),
            ("cores = { big = 4, little = 12 }", 3, "{ machine = \"big\", count = 4 }"),
            ("cores = []", 3, "empty"),
            ("cores = [{ machine = 'b' }]", 3, "needs a `machine` and a `count`"),
            ("cores = [{ machine = 'b', cores = 4 }]", 3, "did you mean `count`?"),
            ("cores = [{ type = 'b', count = 4 }]", 3, "did you mean `machine`?"),
            ("cores = [{ machine = 'b', count = 0 }]", 3, "count = 4"),
            ("cores = [{ machine = 'b', count = 1 },\n{ machine = 'b', count = 1 }]", 4, "already"),
            ("machine = 'm'\ncores = [{ machine = 'b', count = 4 }]", 1, "leave out"),
            ("[[node.cores]]\nmachine = 'b'\ncount = 4\nmemory = '4G'", 6, "whole node"),
            ("[[node.core]]\nmachine = 'b'\ncount = 4", 3, "did you mean `cores`?"),
            ("cores = 6\ncaches = 4", 1, "equal parts"),
            ("cores = 2048\ncaches = 2", 1, "1,024 cores"),
            ("cores = 64\ncaches = 2\ncount = 100000", 1, "2,000,000 cores"),
            ("", 1, "no `cores`"),
            ("cores = 4\n[[node]]\nname = 'a'\ncores = 2", 4, "line 1 already"),
            ("cores = 1000\ncount = 1000000", 1, "100,000,000 cores"),
            ("cores = 4\n[[nodes]]", 4, "[[node]]"),
        ] {
            let error = parse(&format!("[[node]]\nname = 'a'\n{rest}")).unwrap_err();
            assert_eq!(error.origin.line, Some(line), "{error}");
            assert!(error.to_string().contains(words), "{error}");
        }
        assert_eq!(parse("").unwrap_err().problem, "it has no nodes");
    }
}
