//! Carries messages between nodes, and moves each process through its program while it runs.

use std::collections::VecDeque;
use std::time::Duration;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::Exp1;

use super::local::{Dispatcher, Local};
use super::{Experiment, Findings};
use crate::model::{Occasion, Waiter};
use crate::sim::agenda::Agenda;

const PROMOTION_INTERVAL: Duration = Duration::from_secs(1);

/// A node, and a process's place on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Address {
    node: u16,
    slot: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Message {
    /// At a barrier. It goes to the job's first process, even from that one itself.
    Arrival,
    Release,
    Request(Address),
    Reply,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Delivery(Address, Message),
    /// The end of a process's absence.
    Return(Address),
    Alarm(u16),
    Promotion(u16),
    /// The end of the slice with this number.
    Rotation(u32),
}

/// A process's place in a phase. Reads are numbered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unborn,
    Work,
    Disk,
    Opening,
    Gap(u32),
    Read(u32),
    Closing,
}

#[derive(Clone, Copy)]
enum Activity {
    Computing(Duration),
    Waiting {
        occasion: Occasion,
        since: Duration,
        deadline: Duration,
    },
    /// No message wakes it.
    Absent,
}

struct Process {
    /// Its job and rank. An interactive process has none.
    member: Option<(usize, u32)>,
    phase: usize,
    stage: Stage,
    activity: Activity,
    returned: Duration,
    inbox: VecDeque<Message>,
    waiter: Waiter,
}

struct Node {
    processes: Vec<Process>,
    dispatcher: Dispatcher,
    /// Until then it switches, sends or receives.
    busy_until: Duration,
    charged_until: Duration,
    /// Its earliest alarm in the agenda. Later ones are void.
    alarm: Duration,
    random: ChaCha8Rng,
}

struct Job {
    addresses: Vec<Address>,
    /// Drawn from a stream of the job's own, so that every policy meets the same work.
    random: ChaCha8Rng,
    /// The latest phase that a process has begun, and each one's work in it.
    loads: (usize, Vec<Duration>),
    arrivals: u32,
    unfinished: u32,
    processor_time: Duration,
}

pub struct Machine<'setup> {
    setup: &'setup Experiment<'setup>,
    now: Duration,
    /// Of the events at one time, deliveries are first, so that one on the deadline is on time.
    agenda: Agenda<(u128, bool), Event>,
    nodes: Vec<Node>,
    jobs: Vec<Job>,
    /// Under gang scheduling, the number of the slice and its job.
    slice: (u32, usize),
    findings: Findings,
    responses: (Duration, u32),
}

impl<'setup> Machine<'setup> {
    pub fn new(setup: &'setup Experiment<'setup>) -> Self {
        let mut seeds = ChaCha8Rng::seed_from_u64(setup.seed);
        let mut tenants = vec![vec![None; setup.interactive.count as usize]; setup.nodes as usize];
        let (mut jobs, mut homes) = (Vec::new(), (0..tenants.len()).cycle());
        for (job, program) in setup.programs.iter().enumerate() {
            for (rank, node) in (0..program.width).zip(&mut homes) {
                tenants[node].push(Some((job, rank)));
            }
            let mut random = ChaCha8Rng::from_rng(&mut seeds);
            jobs.push(Job {
                addresses: vec![Address::default(); program.width as usize],
                loads: (0, program.loads(0, &mut random)),
                random,
                arrivals: 0,
                unfinished: program.width,
                processor_time: Duration::ZERO,
            });
        }
        let ends = vec![Duration::ZERO; jobs.len()];
        let mut machine = Self {
            setup,
            now: Duration::ZERO,
            agenda: Agenda::new(),
            nodes: Vec::new(),
            jobs,
            slice: (0, setup.programs.len() - 1),
            findings: Findings { ends, shares: Vec::new(), response: None },
            responses: Default::default(),
        };
        tenants.into_iter().for_each(|all| machine.add_node(all, ChaCha8Rng::from_rng(&mut seeds)));
        machine.schedule(Duration::ZERO, Event::Rotation(0));
        machine
    }

    fn add_node(&mut self, mut tenants: Vec<Option<(usize, u32)>>, mut random: ChaCha8Rng) {
        let (setup, node) = (self.setup, self.nodes.len() as u16);
        tenants.shuffle(&mut random);
        let mut dispatcher = Dispatcher::new(setup.local);
        for (slot, member) in (0..).zip(&tenants) {
            let (address, program) =
                (Address { node, slot }, member.map(|(job, _)| &setup.programs[job]));
            member
                .iter()
                .for_each(|&(job, rank)| self.jobs[job].addresses[rank as usize] = address);
            dispatcher
                .add(member.map(|(job, _)| job), program.map_or(1.0, |program| program.tickets));
            self.schedule(
                program.map_or(Duration::ZERO, |program| program.arrival),
                Event::Return(address),
            );
        }
        if setup.local == Local::Priority {
            self.schedule(PROMOTION_INTERVAL.mul_f64(random.random()), Event::Promotion(node));
        }
        let process = |member| Process {
            member,
            phase: 0,
            stage: Stage::Unborn,
            activity: Activity::Absent,
            returned: Duration::ZERO,
            inbox: VecDeque::new(),
            waiter: Waiter::new(setup.rule, setup.costs),
        };
        self.nodes.push(Node {
            processes: tenants.into_iter().map(process).collect(),
            dispatcher,
            busy_until: Duration::ZERO,
            charged_until: Duration::ZERO,
            alarm: Duration::MAX,
            random,
        });
    }

    pub fn run(mut self) -> Findings {
        while self.jobs.iter().any(|job| job.unfinished > 0) {
            let ((time, _), event) = self.agenda.take().expect("a job that is not done goes on");
            self.now = Duration::new((time / 1_000_000_000) as u64, (time % 1_000_000_000) as u32);
            self.handle(event);
        }
        let (total, count) = self.responses;
        Findings { response: total.checked_div(count), ..self.findings }
    }

    fn schedule(&mut self, time: Duration, event: Event) {
        self.agenda.add((time.as_nanos(), matches!(event, Event::Alarm(_))), event);
    }

    fn handle(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Delivery(Address { node, slot }, message) => {
                let Node { processes, dispatcher, .. } = self.charge(node);
                let process = &mut processes[usize::from(slot)];
                process.inbox.push_back(message);
                if !dispatcher.is_ready(slot.into())
                    && !matches!(process.activity, Activity::Absent)
                {
                    dispatcher.wake(slot.into(), now);
                }
                self.attend(node, false);
            }
            Event::Return(Address { node, slot }) => {
                let Node { processes, dispatcher, random, .. } = self.charge(node);
                let process = &mut processes[usize::from(slot)];
                (process.activity, process.returned) = (Activity::Computing(Duration::ZERO), now);
                match process.stage {
                    Stage::Unborn => dispatcher.start(slot.into(), random.random()),
                    _ => dispatcher.wake(slot.into(), now),
                }
                self.set_alarm(node, now);
            }
            Event::Alarm(node) if self.nodes[usize::from(node)].alarm == now => {
                self.charge(node).alarm = Duration::MAX;
                self.attend(node, true);
            }
            Event::Promotion(node) => {
                self.charge(node).dispatcher.promote_waiting();
                self.set_alarm(node, now);
                self.schedule(now + PROMOTION_INTERVAL, event);
            }
            Event::Rotation(number) if number == self.slice.0 => self.rotate(),
            Event::Alarm(_) | Event::Rotation(_) => {}
        }
    }

    fn rotate(&mut self) {
        let (Local::Gang(length), (number, turn)) = (self.setup.local, self.slice) else { return };
        let mut later = (1..=self.jobs.len()).map(|step| (turn + step) % self.jobs.len());
        let is_there = |&job: &usize| {
            self.jobs[job].unfinished > 0 && self.setup.programs[job].arrival <= self.now
        };
        self.slice = (number.wrapping_add(1), later.find(is_there).unwrap_or(turn));
        for node in 0..self.nodes.len() as u16 {
            let turn = self.slice.1;
            self.charge(node).dispatcher.give_turn(turn);
            self.set_alarm(node, self.now);
        }
        self.schedule(self.now + length, Event::Rotation(self.slice.0));
    }

    /// Brings a node's books up to now.
    fn charge(&mut self, node: u16) -> &mut Node {
        let node = &mut self.nodes[usize::from(node)];
        let since = std::mem::replace(&mut node.charged_until, self.now);
        if let Some(slot) = node.dispatcher.running().filter(|_| since < self.now) {
            let process = &mut node.processes[slot];
            if let Activity::Computing(left) = &mut process.activity {
                *left = left.saturating_sub(self.now.saturating_sub(since.max(node.busy_until)));
            }
            if let Some((job, _)) = process.member {
                self.jobs[job].processor_time += self.now - since;
            }
            node.dispatcher.charge(self.now - since);
        }
        node
    }

    fn set_alarm(&mut self, node: u16, time: Duration) {
        if time < self.nodes[usize::from(node)].alarm {
            self.nodes[usize::from(node)].alarm = time;
            self.schedule(time, Event::Alarm(node));
        }
    }

    /// Does all that is due on a node. Unless it `may_sleep`, more messages may be due at this time.
    fn attend(&mut self, index: u16, may_sleep: bool) {
        let now = self.now;
        let due = loop {
            let node = &mut self.nodes[usize::from(index)];
            if node.dispatcher.dispatch() {
                node.busy_until = node.busy_until.max(now) + self.setup.costs.switch;
            }
            let Some(slot) = node.dispatcher.running() else { return };
            if node.busy_until > now {
                break node.busy_until;
            }
            let (process, address) =
                (&mut node.processes[slot], Address { node: index, slot: slot as u16 });
            match (process.inbox.pop_front(), process.activity) {
                (Some(message), _) => self.receive(address, message),
                (None, Activity::Computing(left)) if left.is_zero() => self.advance(address),
                (None, Activity::Computing(left)) => break now + left,
                (None, Activity::Waiting { deadline, .. }) if deadline > now || !may_sleep => {
                    break deadline.max(now);
                }
                (None, _) => node.dispatcher.sleep(now),
            }
        };
        let quantum = self.nodes[usize::from(index)].dispatcher.quantum_left();
        self.set_alarm(index, quantum.map_or(due, |left| due.min(now + left)));
    }

    fn process(&mut self, address: Address) -> &mut Process {
        &mut self.nodes[usize::from(address.node)].processes[usize::from(address.slot)]
    }

    /// Returns when the node is done with the message.
    fn spend_overhead(&mut self, node: u16) -> Duration {
        let node = &mut self.nodes[usize::from(node)];
        node.busy_until = node.busy_until.max(self.now) + self.setup.costs.overhead;
        node.busy_until
    }

    fn send(&mut self, from: Address, to: Address, message: Message) {
        let time = self.spend_overhead(from.node) + self.setup.costs.round_trip / 2;
        self.schedule(time, Event::Delivery(to, message));
    }

    fn receive(&mut self, address: Address, message: Message) {
        self.spend_overhead(address.node);
        let now = self.now;
        let Process { activity, waiter, member, .. } = self.process(address);
        let (job, _) = member.expect("only jobs get messages");
        if let Activity::Waiting { occasion, since, deadline } = activity {
            match message {
                Message::Release | Message::Reply => waiter.note_wait(*occasion, now - *since),
                _ => *deadline = waiter.extend(*deadline, now, message != Message::Arrival),
            }
        }
        match message {
            Message::Release | Message::Reply => self.advance(address),
            Message::Request(asker) => self.send(address, asker, Message::Reply),
            Message::Arrival => {
                let width = self.setup.programs[job].width;
                self.jobs[job].arrivals = (self.jobs[job].arrivals + 1) % width;
                for rank in 0..if self.jobs[job].arrivals == 0 { width as usize } else { 0 } {
                    self.send(address, self.jobs[job].addresses[rank], Message::Release);
                }
            }
        }
    }

    /// The running process has ended a stage, and begins the next.
    fn advance(&mut self, address: Address) {
        let &mut Process { member, stage, mut phase, .. } = self.process(address);
        let Some((job, rank)) = member else { return self.interact(address) };
        let program = &self.setup.programs[job];
        let (parties, root) = (program.width, self.jobs[job].addresses[0]);
        let stage = match stage {
            Stage::Unborn => Stage::Work,
            Stage::Work if !program.disk.is_zero() => Stage::Disk,
            Stage::Work | Stage::Disk => Stage::Opening,
            Stage::Opening if program.reads() > 0 => Stage::Gap(0),
            Stage::Gap(read) => Stage::Read(read),
            Stage::Read(read) if read + 1 < program.reads() => Stage::Gap(read + 1),
            Stage::Read(_) => Stage::Closing,
            Stage::Opening | Stage::Closing if phase + 1 < program.phases() => {
                phase += 1;
                Stage::Work
            }
            Stage::Opening | Stage::Closing => return self.finish(address, job),
        };
        let activity = match stage {
            Stage::Opening => {
                self.ask(address, root, Message::Arrival, Occasion::AfterWork { parties })
            }
            Stage::Closing => {
                self.ask(address, root, Message::Arrival, Occasion::Barrier { parties })
            }
            Stage::Read(read) => {
                let partner = program.pattern.partner(parties, rank, read) as usize;
                let partner = self.jobs[job].addresses[partner];
                self.ask(address, partner, Message::Request(address), Occasion::Reply)
            }
            Stage::Gap(_) => Activity::Computing(program.gap),
            Stage::Disk => self.leave(address, program.disk),
            Stage::Unborn | Stage::Work => {
                let Job { loads, random, .. } = &mut self.jobs[job];
                if loads.0 < phase {
                    *loads = (phase, program.loads(phase, random));
                }
                Activity::Computing(loads.1[rank as usize])
            }
        };
        let process = self.process(address);
        (process.stage, process.activity, process.phase) = (stage, activity, phase);
    }

    fn ask(
        &mut self,
        from: Address,
        to: Address,
        message: Message,
        occasion: Occasion,
    ) -> Activity {
        self.send(from, to, message);
        let since = self.now;
        let deadline = self.process(from).waiter.deadline(since, occasion);
        Activity::Waiting { occasion, since, deadline }
    }

    fn leave(&mut self, address: Address, absence: Duration) -> Activity {
        self.nodes[usize::from(address.node)].dispatcher.sleep(self.now);
        self.schedule(self.now + absence, Event::Return(address));
        Activity::Absent
    }

    fn interact(&mut self, address: Address) {
        let (habits, &mut Process { stage, returned, .. }) =
            (self.setup.interactive, self.process(address));
        if stage == Stage::Work {
            self.responses = (self.responses.0 + (self.now - returned), self.responses.1 + 1);
        }
        let next = if stage == Stage::Disk {
            (Stage::Work, Activity::Computing(habits.burst))
        } else {
            let draw: f64 = self.nodes[usize::from(address.node)].random.sample(Exp1);
            (Stage::Disk, self.leave(address, habits.thinking.mul_f64(draw)))
        };
        let process = self.process(address);
        (process.stage, process.activity) = next;
    }

    fn finish(&mut self, address: Address, job: usize) {
        self.nodes[usize::from(address.node)].dispatcher.finish(self.now);
        self.process(address).activity = Activity::Absent;
        self.jobs[job].unfinished -= 1;
        if self.jobs[job].unfinished > 0 {
            return;
        }
        self.findings.ends[job] = self.now;
        if self.findings.shares.is_empty() {
            (0..self.nodes.len() as u16).for_each(|node| _ = self.charge(node));
            let share = |job: &Job| {
                job.processor_time.div_duration_f64(self.now) / job.addresses.len() as f64
            };
            self.findings.shares = self.jobs.iter().map(share).collect();
        }
        if self.slice.1 == job {
            self.schedule(self.now, Event::Rotation(self.slice.0));
        }
    }
}
