//! The processes of one attempt.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::checkpoint::{Checkpointer, Need};
use super::cpus::Mask;
use super::log::Log;
use super::memory::{Footprint, MemoryWatch};
use super::meter::{Gauge, Meter};
use super::pulse::Pulse;
use super::ranks::RankWatch;
use super::throttle::Throttle;
use crate::formats::batch::Command;
use crate::linux::activity::{Activity, Sharing};
use crate::linux::freezer::FreezerGroup;
use crate::linux::listeners::listeners;
use crate::linux::machine::set_affinity;
use crate::linux::process::{Pid, Reaped, Signal, family, stop_family};
use crate::model::{
    Bytes, CacheUse, CpuSet, Exit, JobId, Notice, Outcome, Parting, Sample, Seconds,
};

/// How long a job has between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);
/// How long processes may outlive the command.
const LINGER: Duration = Duration::from_secs(1);
/// How long they may if they are still at work on its output, as the `xz` in `cmd > >(xz > out)` is.
const LONGEST_DRAINING: Duration = Duration::from_secs(600);
/// With fewer runnable threads than this, a job is only waiting.
const WORKING_LOAD: f64 = 0.05;
const KILL_AGAIN: Duration = Duration::from_millis(100);
/// Over a shorter span, the kernel's counters say little.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(50);

pub struct LiveJob {
    /// The command's own process, which also names the job's process group.
    pub leader: Pid,
    pub mark: String,
    /// The job's processes whose parent is the agent: the leader, and orphans.
    pub roots: BTreeSet<Pid>,
    pub mask: Option<Mask>,
    pub started: Instant,
    pub paused: bool,
    paused_at: Instant,
    /// It is a gang. Its samples span its turns, each of which may be too short for one.
    pub takes_turns: bool,
    pub freezer: Option<FreezerGroup>,
    /// Those of its processes that are stopped by a signal.
    pub stopped: BTreeSet<Pid>,
    /// When to send the next signal to whatever is left.
    pub next_signal: Option<(Instant, Signal)>,
    /// CPU time that the agent has not yet told apart from other people's.
    pub unbooked: Seconds,
    pub log: Log,
    pub gauge: Option<Gauge>,
    pub checkpointer: Option<Box<Checkpointer>>,
    pub pulse: Pulse,
    throttle: Option<Throttle>,
    meter: Meter,
    sharing: Sharing,
    ranks: RankWatch,
    exit: Option<(Exit, Instant)>,
    killed: bool,
    /// Slurm has signalled it, so even an exit with 0 may mean only that it has given up.
    pub is_warned: bool,
    working: bool,
    booked: Seconds,
    cpu_time: Seconds,
    pub footprint: Footprint,
    /// The most that a sample has shown.
    pub most_threads: u64,
    last_reading: (Instant, Activity),
    notices: Vec<Notice>,
    notices_sent: usize,
}

impl LiveJob {
    pub fn new(
        leader: Pid,
        mark: String,
        mask: Option<Mask>,
        log: Log,
        meter: Meter,
        started: Instant,
    ) -> Self {
        Self {
            leader,
            mark,
            roots: BTreeSet::from([leader]),
            mask,
            started,
            paused: false,
            paused_at: started,
            takes_turns: false,
            freezer: None,
            stopped: BTreeSet::new(),
            next_signal: None,
            unbooked: Seconds::ZERO,
            log,
            gauge: None,
            checkpointer: None,
            pulse: Pulse::new(started),
            throttle: None,
            meter,
            sharing: Sharing::default(),
            ranks: RankWatch::default(),
            exit: None,
            killed: false,
            is_warned: false,
            working: true,
            booked: Seconds::ZERO,
            cpu_time: Seconds::ZERO,
            footprint: Footprint::default(),
            most_threads: 0,
            last_reading: (started, Activity::default()),
            notices: Vec::new(),
            notices_sent: 0,
        }
    }

    fn members(&self) -> Vec<Pid> {
        family(self.roots.iter().copied())
    }

    fn stop_members(&self) -> BTreeSet<Pid> {
        stop_family(&Vec::from_iter(self.roots.iter().copied()))
    }

    fn is_held_back(&self) -> bool {
        self.throttle.as_ref().is_some_and(Throttle::is_stopped)
    }

    pub fn threads(&self) -> Vec<Pid> {
        self.members().into_iter().flat_map(Pid::threads).collect()
    }

    /// Whether the last sample saw this process in the job.
    pub fn has_had(&self, process: Pid) -> bool {
        self.last_reading.1.threads.contains_key(&process)
    }

    pub fn pause(&mut self) {
        if self.checkpointer.as_ref().is_some_and(|checkpointer| checkpointer.is_leaving()) {
            return;
        }
        self.halt();
        if !std::mem::replace(&mut self.paused, true) {
            self.paused_at = Instant::now();
        }
    }

    /// Stops every process, not just the group: MPI launchers put each rank in a group of its own.
    pub fn halt(&mut self) {
        if self.freezer.as_ref().is_none_or(|group| group.set_frozen(true).is_err()) {
            self.stopped = self.stop_members();
        }
    }

    pub fn resume(&mut self) {
        if std::mem::take(&mut self.paused) && self.takes_turns {
            self.last_reading.0 += self.paused_at.elapsed();
        }
        if !self.is_held_back() {
            self.wake();
        }
        self.note_change();
    }

    /// Undoes [`Self::halt`], unless corun has stopped the job for a reason of its own.
    pub fn go_on(&mut self) {
        if self.paused || self.is_held_back() {
            // Slurm continues every process, and may have reached these only after they were halted.
            self.halt();
        } else {
            self.resume();
        }
    }

    /// Children first, so that no parent wakes to find its child stopped.
    fn wake(&mut self) {
        let mut stopped = std::mem::take(&mut self.stopped);
        if !stopped.is_empty() {
            for member in self.members().into_iter().rev() {
                member.signal(Signal::CONT);
                stopped.remove(&member);
            }
            // A queue may have left the job just as it was stopped. Any other id may have been reused.
            let queues = stopped.into_iter().filter(|process| process.is_queue());
            queues.for_each(|queue| queue.signal(Signal::CONT));
        }
        if let Some(group) = &self.freezer {
            group.set_frozen(false).ok();
        }
    }

    /// The job that it is held back for is named when the hold begins, and when that changes.
    pub fn set_duty(&mut self, duty: Option<f64>, protected: Option<JobId>) {
        let now = Instant::now();
        match (&mut self.throttle, duty) {
            _ if self.killed => {}
            (Some(throttle), Some(duty)) => throttle.change(duty, protected, now),
            (None, Some(duty)) => self.throttle = protected.map(|it| Throttle::new(duty, it, now)),
            (throttle, None) => {
                if throttle.take().is_some() && !self.paused {
                    self.resume();
                }
            }
        }
    }

    pub fn throttle(&self) -> Option<&Throttle> {
        if self.paused { None } else { self.throttle.as_ref() }
    }

    pub fn advance_throttle(&mut self, advance: impl FnOnce(&mut Throttle, &BTreeSet<Pid>)) {
        let (false, Some(throttle)) = (self.paused, &mut self.throttle) else { return };
        let was_stopped = throttle.is_stopped();
        advance(throttle, &self.roots);
        match (was_stopped, throttle.is_stopped()) {
            (false, true) => self.halt(),
            (true, false) => self.wake(),
            _ => {}
        }
    }

    pub fn threads_last_seen(&self) -> impl ExactSizeIterator<Item = Pid> + use<'_> {
        self.last_reading.1.threads.keys().copied()
    }

    /// Whether its output says how it is doing, so that frequent samples are of use.
    pub fn prints_signals(&self) -> bool {
        self.gauge.is_some() || matches!(self.meter, Meter::Pattern { .. })
    }

    pub fn cpus(&self) -> Option<&CpuSet> {
        self.mask.as_ref().map(|mask| &mask.cpus)
    }

    pub fn set_mask(&mut self, mask: Mask) {
        for thread in self.threads() {
            // A thread may end at any moment, and one that is missed is caught by the next sample.
            set_affinity(thread.0, &mask.cpus).ok();
        }
        self.mask = Some(mask);
        self.note_change();
    }

    /// How many the agent keeps open for it.
    pub fn descriptors(&self) -> usize {
        self.meter.descriptors() + self.freezer.as_ref().map_or(0, |_| FreezerGroup::DESCRIPTORS)
    }

    pub fn kill(&mut self) {
        let signal = match self.next_signal {
            Some((_, Signal::KILL)) => Signal::KILL,
            _ if self.checkpointer.as_ref().is_some_and(|it| it.ignores_term()) => Signal::KILL,
            _ => Signal::TERM,
        };
        // A program that handles TERM might begin a checkpoint, with no copy of the last to fall back on.
        let roots = self.roots.iter().filter(|_| self.checkpointer.is_some());
        let saving = Vec::from_iter(roots.flat_map(|&root| listeners(root, libc::SIGTERM)));
        saving.into_iter().for_each(|listener| listener.signal(Signal::KILL));
        self.killed |= self.exit.is_none() || self.is_draining();
        self.send(signal);
    }

    /// A job that is to stop has to run until it has saved.
    pub fn ask_for_checkpoint(&mut self, stops: bool) {
        let Some(checkpointer) = self.checkpointer.as_mut().filter(|_| !self.killed) else {
            return;
        };
        checkpointer.ask(stops);
        if stops {
            self.throttle = None;
            self.resume();
        }
    }

    fn is_at_work(&self) -> bool {
        self.exit.is_none() && !self.killed
    }

    pub fn next_poll(&self) -> Option<Instant> {
        self.checkpointer.as_ref().filter(|_| self.is_at_work())?.next_poll()
    }

    /// Returns an errand to run.
    pub fn poll_checkpoint(&mut self) -> Option<Box<Command>> {
        self.next_poll()?;
        let is_halted = self.paused || self.is_held_back();
        let orphans = self.roots.iter().copied().filter(|&root| root != self.leader);
        let roots = Vec::from_iter(std::iter::once(self.leader).chain(orphans));
        match self.checkpointer.as_mut()?.poll(&roots, is_halted)? {
            Need::Run(command) => return Some(command),
            Need::Stop => self.kill(),
        }
        None
    }

    /// For an errand's output.
    pub fn streams(&self) -> io::Result<[File; 2]> {
        self.log.open()
    }

    /// `None` is one that could not be started.
    pub fn note_errand(&mut self, errand: Option<Pid>) {
        let Some(checkpointer) = &mut self.checkpointer else { return };
        match errand {
            Some(_) => checkpointer.errand = errand,
            None => checkpointer.note_errand_ended(Exit::Lost),
        }
        self.roots.extend(errand);
        if self.exit.is_some() {
            self.next_signal =
                Instant::now().checked_add(checkpointer.patience()).map(|due| (due, Signal::KILL));
        }
    }

    /// What the end of its last process means. It may first need an errand run.
    pub fn conclude(&mut self) -> ControlFlow<Parting, Box<Command>> {
        let exit = self.exit.map_or(Exit::Lost, |(exit, _)| exit);
        match &mut self.checkpointer {
            Some(checkpointer) => checkpointer.conclude(exit, self.killed),
            None => ControlFlow::Break(Parting::Plain),
        }
    }

    pub fn signal_if_due(&mut self, now: Instant) {
        let Some((_, signal)) = self.next_signal.filter(|&(due, _)| due <= now) else { return };
        if !self.killed && signal == Signal::TERM {
            if self.paused || self.is_draining() {
                self.next_signal = Some((now + LINGER, signal));
                return;
            }
            self.notice(Notice::Leftovers);
        }
        self.send(signal);
    }

    /// The shell gives a pipe to a process substitution, and `/dev/null` to a command with `&`.
    fn is_draining(&self) -> bool {
        self.working
            && self.exit.is_some_and(|(_, ended)| ended.elapsed() < LONGEST_DRAINING)
            && self.roots.iter().any(|root| root.reads_a_pipe())
    }

    fn send(&mut self, signal: Signal) {
        let members = self.stop_members();
        members.iter().for_each(|member| member.signal(signal));
        // The family is not looked up again: a parent may have died already, and hide its children.
        members.iter().rev().for_each(|member| member.signal(Signal::CONT));
        self.stopped.clear();
        self.wake();
        (self.paused, self.throttle) = (false, None);
        self.next_signal = Some((
            Instant::now() + if signal == Signal::KILL { KILL_AGAIN } else { GRACE },
            Signal::KILL,
        ));
    }

    pub fn note_reaped(&mut self, reaped: &Reaped) {
        self.roots.remove(&reaped.pid);
        self.cpu_time += reaped.cpu_time;
        self.footprint.note_reaped(reaped);
        self.book(self.cpu_time);
        match &mut self.checkpointer {
            Some(checkpointer) if checkpointer.errand == Some(reaped.pid) => {
                checkpointer.note_errand_ended(reaped.exit)
            }
            Some(checkpointer) if reaped.pid == self.leader => {
                checkpointer.copier().into_iter().for_each(|copier| copier.signal(Signal::KILL))
            }
            _ => {}
        }
        if reaped.pid == self.leader {
            self.exit = Some((reaped.exit, Instant::now()));
            // What it left behind must be able to finish its output.
            self.set_duty(None, None);
            self.next_signal.get_or_insert((Instant::now() + LINGER, Signal::TERM));
        }
    }

    /// Whether it ended badly, and not because corun asked it to.
    pub fn has_failed(&self) -> bool {
        !self.killed && self.exit.is_some_and(|(exit, _)| exit != Exit::SUCCESS)
    }

    pub fn finish(
        self,
        cache_use: CacheUse,
        parting: Parting,
        memory: &MemoryWatch,
    ) -> (Outcome, Log) {
        let (exit, ended) = self.exit.unwrap_or((Exit::Lost, Instant::now()));
        let (elapsed, peak_memory) = ((ended - self.started).into(), self.footprint.peak(memory));
        let killed = self.killed || self.is_warned && parting != Parting::Finished;
        let cpu_time = self.cpu_time;
        (Outcome { exit, killed, elapsed, cpu_time, peak_memory, cache_use, parting }, self.log)
    }

    pub fn memory(&self) -> Bytes {
        self.last_reading.1.memory
    }

    /// A counter may take some of the spare `descriptors`.
    pub fn sample(&mut self, descriptors: &mut usize) -> Option<Sample> {
        if self.paused || self.last_reading.0.elapsed() < SHORTEST_SAMPLE {
            return None;
        }
        let (before, earlier) = self.restart_sampling();
        if let Some(notice) = self.ranks.look(&self.last_reading.1.images) {
            self.notice(notice);
        }
        let (now, activity) = &self.last_reading;
        let span = Seconds::from(*now - before);
        let times = activity.since(&earlier, span);
        let (busy, waiting) = (times.running / span, times.waiting / span);
        let mut sample = Sample {
            span,
            busy,
            runnable: busy + waiting,
            on_disk: activity.on_disk,
            has_ranks: self.ranks.has_ranks,
            memory: activity.memory,
            progress: None,
            gauge: self.gauge.as_mut().and_then(Gauge::read),
        };
        sample.progress = self.meter.read(*now - self.started, activity, &sample, descriptors);
        self.working = sample.runnable >= WORKING_LOAD || sample.on_disk;
        let is_stopped = activity.stopped && earlier.stopped && self.throttle.is_none();
        let threads = activity.threads.keys().copied();
        let escape = self.mask.as_mut().and_then(|mask| mask.recall_escaped(threads));
        if is_stopped {
            self.notice(Notice::Stopped);
        }
        escape.into_iter().for_each(|cpus| self.notice(Notice::Escaped(cpus)));
        Some(sample)
    }

    /// Whether it is a gang that has run for longer than `span` since its last sample.
    pub fn has_missed_samples(&self, span: Duration) -> bool {
        self.takes_turns && !self.paused && self.last_reading.0.elapsed() > span
    }

    fn note_change(&mut self) {
        if self.takes_turns {
            self.read();
        } else {
            self.restart_sampling();
        }
    }

    /// Takes a new reading, and returns the one before.
    fn restart_sampling(&mut self) -> (Instant, Activity) {
        let activity = self.read();
        std::mem::replace(&mut self.last_reading, (Instant::now(), activity))
    }

    /// Also books its CPU time.
    fn read(&mut self) -> Activity {
        let mut activity = Activity::read(self.roots.iter().copied());
        self.sharing.discount(&mut activity);
        self.footprint.observe(&activity);
        self.most_threads = self.most_threads.max(activity.threads.len() as u64);
        self.book(self.cpu_time + activity.cpu_time);
        activity
    }

    fn book(&mut self, total: Seconds) {
        self.unbooked += (total - self.booked).max(Seconds::ZERO);
        self.booked = self.booked.max(total);
    }

    /// Each kind of notice is given once.
    fn notice(&mut self, notice: Notice) {
        if !self
            .notices
            .iter()
            .any(|given| std::mem::discriminant(given) == std::mem::discriminant(&notice))
        {
            self.notices.push(notice);
        }
    }

    pub fn new_notices(&mut self) -> &[Notice] {
        &self.notices[std::mem::replace(&mut self.notices_sent, self.notices.len())..]
    }
}
