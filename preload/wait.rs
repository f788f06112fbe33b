//! One thread's way through an MPI call: when it rings, spins and sleeps.
//!
//! Messages cannot be seen from here. So a rank rings whenever it may have sent one, and takes any
//! ring for the arrival of one. A ring that is missed costs time and never hangs, as sleeps are bounded.

use std::cell::RefCell;
use std::env;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::bell::{Bell, Rings};
use crate::cpus::{Cpus, Position};
use crate::meeting::Shared;
use crate::reach::Reach;
use crate::waiting::{Occasion, QUOTA_VARIABLE, Rule, WAITER_VARIABLE, Waiter};
use crate::{idle, meeting};

/// A ring must be followed by one whole round of the progress loop.
const FEWEST_ROUNDS: u32 = 2;
/// A round has moved data if it took twice as long as the one before, and this much more.
const LEAST_WORK: Duration = Duration::from_micros(1);
/// A sleep lasts at most a part of the wait so far, within these bounds.
const SLEEP_PART: u32 = 8;
const LONGEST_SLEEP: Duration = Duration::from_millis(10);
const TRUSTING_SLEEP: Duration = Duration::from_millis(2);
/// For jobs in which messages come without a ring: from other hosts, or ranks that are not wrapped.
const DOUBTING_SLEEP: Duration = Duration::from_micros(20);
/// After such a message, the bell is trusted again when it has ended this many sleeping waits.
const DOUBT: u32 = 16;
/// A rank yields instead of sleeping for this much of a wait, while no other process wants its CPU.
/// A CPU that has gone idle can take a tenth of this to wake.
const LINGER: Duration = Duration::from_millis(2);
/// A rank that has lost its CPU by lingering does not linger again for this long, since each yield
/// may cost it a whole time slice.
const CROWDED: Duration = Duration::from_millis(100);
/// How often a thread that polls outside the known calls rings, and lets others run.
const POLLING_INTERVAL: Duration = Duration::from_micros(100);

struct Job {
    bell: &'static Bell,
    cpus: &'static Cpus,
    waiter: Waiter,
    ranks: u32,
    may_linger: bool,
    reach: Reach,
    epoch: Instant,
}

/// Set by the first MPI call, so that other programs pay nothing.
static JOB: OnceLock<Option<Job>> = OnceLock::new();

struct Thread {
    waiter: Waiter,
    position: Position,
    is_in_call: bool,
    wait: Option<Wait>,
    doubt: u32,
    last_polled: Duration,
    crowded_until: Duration,
}

struct Wait {
    began: Duration,
    deadline: Duration,
    last_round: Duration,
    last_length: Duration,
    /// Since the last sign of life.
    rounds: u32,
    /// `None` in the first half of the spin, in which most waits end.
    heard: Option<Rings>,
    owes_echo: bool,
    echoes_left: u32,
    /// Whether a ring came after the last sleep began. `None` before the first.
    was_rung: Option<bool>,
}

thread_local! {
    static THREAD: RefCell<Option<Thread>> = const { RefCell::new(None) };
}

pub fn stated_waiter() -> Option<Waiter> {
    env::var(WAITER_VARIABLE).ok()?.parse().ok()
}

/// `None` outside an MPI job, in a thread that is ending, and in a signal handler that has interrupted
/// this very function.
fn with_thread<Answer>(act: impl FnOnce(&Job, &mut Thread) -> Answer) -> Option<Answer> {
    let job = JOB.get()?.as_ref()?;
    let new = || Thread {
        waiter: job.waiter,
        position: Position::new(job.cpus),
        is_in_call: false,
        wait: None,
        doubt: 0,
        crowded_until: Duration::ZERO,
        last_polled: Duration::ZERO,
    };
    let act = |thread: &RefCell<Option<Thread>>| {
        Some(act(job, thread.try_borrow_mut().ok()?.get_or_insert_with(new)))
    };
    THREAD.try_with(act).ok()?
}

/// A thread's stay in an MPI call.
pub struct Call {
    /// Only while `reach` has to time the calls.
    began: Option<Instant>,
}

impl Call {
    /// `None` for a call that another makes.
    pub fn enter() -> Option<Self> {
        JOB.get_or_init(|| {
            let waiter = stated_waiter()?;
            let Shared { bell, cpus, is_reach_known } = meeting::shared();
            Some(Job {
                bell,
                cpus,
                waiter,
                ranks: meeting::rank_count().max(1),
                may_linger: waiter.rule == Rule::Conditional
                    && env::var_os(QUOTA_VARIABLE).is_none(),
                reach: Reach::new(is_reach_known),
                epoch: Instant::now(),
            })
        });
        with_thread(|job, thread| {
            thread.position.update();
            // The call may copy a large message before it first waits, and its partner can too.
            job.bell.rouse();
            let was_in_call = std::mem::replace(&mut thread.is_in_call, true);
            (!was_in_call).then(|| Self { began: job.reach.is_in_doubt().then(Instant::now) })
        })?
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        with_thread(|job, thread| {
            thread.is_in_call = false;
            if let Some(wait) = thread.wait.take() {
                thread.waiter.note_wait(job.occasion(), wait.last_round - wait.began);
                match wait.was_rung {
                    Some(false) if Some(job.bell.rings()) == wait.heard => thread.doubt = DOUBT,
                    Some(_) => thread.doubt = thread.doubt.saturating_sub(1),
                    None => {}
                }
            }
            job.bell.announce();
            if let Some(began) = self.began {
                job.reach.note_call(began.elapsed());
            }
        });
    }
}

/// A round of the progress loop found nothing, as far as is known. Returns whether that was dealt with.
pub fn idle() -> bool {
    with_thread(|job, thread| thread.idle(job)).unwrap_or(false)
}

/// A round of the progress loop handled a message.
pub fn progressed() {
    with_thread(|job, thread| {
        if let Some(wait) = &mut thread.wait {
            wait.announce(job, &thread.waiter, job.epoch.elapsed());
        }
    });
}

impl Job {
    fn occasion(&self) -> Occasion {
        Occasion::AfterWork { parties: self.ranks }
    }

    /// A collective passes a message up a tree and down again, and each step may need one.
    fn most_echoes(&self) -> u32 {
        (2 * self.ranks.next_power_of_two().ilog2()).saturating_sub(1)
    }
}

impl Thread {
    fn idle(&mut self, job: &Job) -> bool {
        job.reach.note_round();
        let now = job.epoch.elapsed();
        match self.wait {
            Some(_) => self.keep_waiting(job, now),
            None if self.is_in_call => self.wait = Some(Wait::begin(job, &self.waiter, now)),
            // The caller may have work to do between its tests, so this thread must not sleep.
            None if now - self.last_polled > POLLING_INTERVAL => {
                job.bell.announce();
                idle::give_way();
                self.last_polled = job.epoch.elapsed();
            }
            None => {}
        }
        self.is_in_call
    }

    /// A wait first spins, then lingers if it may, and then sleeps.
    fn keep_waiting(&mut self, job: &Job, now: Duration) {
        let Some(wait) = &mut self.wait else { return };
        wait.note_round(job, &self.waiter, now);
        let is_baseline = self.waiter.rule != Rule::Conditional;
        let is_apart = is_baseline || self.position.keep_apart();
        let may_linger = job.may_linger && is_apart && now > self.crowded_until;
        if now <= wait.deadline || wait.rounds < FEWEST_ROUNDS {
            if !is_apart {
                // The awaited rank may be next in line for this very CPU.
                wait.give_way(job);
            }
        } else if may_linger && now - wait.began < LINGER {
            // A yield that takes longer than any spin is worth has let another process run.
            if wait.give_way(job) > self.waiter.costs.greatest_imbalance {
                self.crowded_until = wait.last_round + CROWDED;
            }
        } else {
            let shortest = if self.doubt > 0 { DOUBTING_SLEEP } else { TRUSTING_SLEEP };
            wait.sleep(job, &self.waiter, shortest);
        }
    }
}

impl Wait {
    fn begin(job: &Job, waiter: &Waiter, now: Duration) -> Self {
        // What the call had to send is sent by now.
        job.bell.announce();
        Self {
            heard: None,
            began: now,
            deadline: waiter.deadline(now, job.occasion()),
            last_round: now,
            last_length: LONGEST_SLEEP,
            rounds: 0,
            owes_echo: false,
            echoes_left: 0,
            was_rung: None,
        }
    }

    fn note_round(&mut self, job: &Job, waiter: &Waiter, now: Duration) {
        let length = now - std::mem::replace(&mut self.last_round, now);
        let has_worked = length > 2 * std::mem::replace(&mut self.last_length, length) + LEAST_WORK;
        self.rounds += 1;
        if has_worked {
            self.announce(job, waiter, now);
        } else if self.heard.is_some() {
            self.hear(job, waiter, now);
        } else if now - self.began >= (self.deadline - self.began) / 2 {
            self.ring_and_listen(job);
        }
    }

    fn announce(&mut self, job: &Job, waiter: &Waiter, now: Duration) {
        if self.heard.is_some() {
            self.hear(job, waiter, now);
            self.ring_and_listen(job);
        } else {
            job.bell.announce();
        }
        self.spin_on(waiter, now);
    }

    /// The ring is for whatever this rank has passed on unawares.
    fn ring_and_listen(&mut self, job: &Job) {
        job.bell.announce();
        (self.heard, self.owes_echo, self.rounds) = (Some(job.bell.listen()), false, 0);
    }

    fn hear(&mut self, job: &Job, waiter: &Waiter, now: Duration) {
        let Some(heard) = self.heard.filter(|&heard| heard != job.bell.rings()) else { return };
        let rings = job.bell.listen();
        if rings.has_news_since(heard) {
            self.echoes_left = job.most_echoes();
        }
        (self.heard, self.owes_echo) = (Some(rings), self.echoes_left > 0);
        self.was_rung = self.was_rung.map(|_| true);
        self.spin_on(waiter, now);
    }

    fn spin_on(&mut self, waiter: &Waiter, now: Duration) {
        (self.deadline, self.rounds) = (waiter.extend(self.deadline, now, true), 0);
    }

    /// Returns how long others took.
    fn give_way(&mut self, job: &Job) -> Duration {
        idle::give_way();
        let before = std::mem::replace(&mut self.last_round, job.epoch.elapsed());
        // Their time is no sign that the next round has worked.
        self.last_length = LONGEST_SLEEP;
        self.last_round - before
    }

    fn sleep(&mut self, job: &Job, waiter: &Waiter, shortest: Duration) {
        let Some(heard) = &mut self.heard else { return };
        if std::mem::take(&mut self.owes_echo) {
            self.echoes_left -= 1;
            *heard = job.bell.echo_after(*heard);
        }
        let waited = self.last_round - self.began;
        job.bell.sleep(*heard, (waited / SLEEP_PART).clamp(shortest, LONGEST_SLEEP));
        let now = job.epoch.elapsed();
        // The first round after a sleep is slow in any case.
        (self.last_round, self.last_length, self.was_rung) = (now, LONGEST_SLEEP, Some(false));
        self.spin_on(waiter, now);
        self.hear(job, waiter, now);
    }
}
