//! The table of the methods of `--pair`.

use rand_chacha::ChaCha8Rng;

use super::market::Market;
use super::pairing::Pairing;
use super::{Group, Problem, Verdict, baselines, groups, marriage, optimal, roommates, stable};
use crate::policy::methods;

methods! {
    #[derive(Default)]
    pub enum Method -> Rule {
        /// The least total penalty among the pairings that no two jobs would leave
        #[default]
        Stable = "stable" => Rule::new(stable::form),
        /// The least total penalty
        Optimal = "optimal" => Rule { most_apps: 500, ..Rule::new(optimal::form) },
        /// Stable marriage between random halves
        RandomSides = "smr" => Rule::pairs_only(marriage::between_random_halves),
        /// Stable marriage in which the half that needs more bandwidth proposes
        HungryPropose = "smp" => Rule::pairs_only(marriage::hungry_half_proposes),
        /// Stable roommates
        Roommates = "sr" => Rule { most_jobs: 20_000, ..Rule::pairs_only(roommates::form) },
        /// Each job in turn goes where it adds least penalty
        Greedy = "gr" => Rule::new(baselines::in_turn),
        /// The job that needs most bandwidth goes with the one that needs least, and so on inward
        Complementary = "co" => Rule::new(baselines::complementary),
        /// Any pairs
        Random = "random" => Rule::new(baselines::random),
    }
}

/// A method seats every job, on more than its `nodes` if some cannot share.
type Form = fn(Input<'_>) -> (Vec<Group>, Verdict);

pub struct Rule {
    pub(super) form: Form,
    /// If not, it is defined for pairs, and leaves larger groups to `stable`.
    pub forms_larger_groups: bool,
    /// With more jobs or apps than these, it would take too long.
    pub most_jobs: usize,
    pub most_apps: usize,
}

impl Rule {
    fn new(form: Form) -> Self {
        Self { form, forms_larger_groups: true, most_jobs: usize::MAX, most_apps: 1_000 }
    }

    fn pairs_only(form: Form) -> Self {
        Self { forms_larger_groups: false, ..Self::new(form) }
    }
}

pub struct Input<'input> {
    pub problem: Problem<'input>,
    pub market: Market,
    pub nodes: usize,
    pub random: ChaCha8Rng,
}

impl Input<'_> {
    /// Runs a method that pairs apps, and deals the jobs out. Larger groups are formed as `stable` forms them.
    pub fn in_pairs(
        self,
        pair: impl FnOnce(&mut Market, &mut ChaCha8Rng) -> (Pairing, Verdict),
    ) -> (Vec<Group>, Verdict) {
        let Self { problem, mut market, nodes, mut random } = self;
        if problem.group_size != 2 {
            return (groups::steady(&problem, &market, nodes, &mut random), Verdict::Heuristic);
        }
        let (pairing, verdict) = pair(market.on(nodes), &mut random);
        (baselines::mend(&market, pairing.deal(&market), nodes), verdict)
    }
}
