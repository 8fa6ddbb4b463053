//! The plans of one block, by the shapes of its inputs, and the schedules that they come from.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::schedule::Schedule;
use super::{Append, Arguments, Block, Plan, Planner, Signature};
use crate::exec::step::Update;
use crate::support::{Result, error};

/// The most plans that a block keeps, and the most schedules.
const MAX_PLANS: usize = 64;
const MAX_SCHEDULES: usize = 16;

type Entry = (Signature, Arc<Plan>);

#[derive(Default)]
pub struct PlanCache {
    /// Most blocks never need more, and these are found without a lock.
    first: [OnceLock<Entry>; 2],
    /// In these, the one that was used last comes last.
    later: Mutex<Vec<Entry>>,
    schedules: Mutex<Vec<Arc<Schedule>>>,
    /// The results that its plans write in the memory of their inputs.
    pub appends: Vec<Append>,
    /// Those that they write over their inputs, where they can.
    pub updates: Vec<Update>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl PlanCache {
    pub fn appending(appends: Vec<Append>) -> Self {
        Self { appends, ..Self::default() }
    }

    pub fn updating(updates: Vec<Update>) -> Self {
        Self { updates, ..Self::default() }
    }

    #[inline]
    pub fn get<'a>(
        &self,
        block: &Block,
        arguments: impl Arguments<'a>,
        planner: &Planner,
    ) -> Result<Cow<'_, Arc<Plan>>> {
        if let Some((_, plan)) =
            self.first.iter().filter_map(OnceLock::get).find(|(known, _)| known.fits(arguments.clone()))
        {
            return Ok(Cow::Borrowed(plan));
        }
        match self.find_later(arguments.clone()) {
            Some(plan) => Ok(Cow::Owned(plan)),
            None => self.make(block, Signature::of(block, arguments)?, planner).map(Cow::Owned),
        }
    }

    /// A new plan, which is kept.
    pub fn make(&self, block: &Block, signature: Signature, planner: &Planner) -> Result<Arc<Plan>> {
        let known = lock(&self.schedules).clone();
        // A schedule may turn out not to serve only when its kernels are bound. A true error comes again below.
        let plan = match known.iter().rev().find_map(|known| Plan::bind(known, block, &signature, planner)?.ok()) {
            Some(plan) => plan,
            None => {
                let schedule = Arc::new(Schedule::new(block, &signature, (&self.appends, &self.updates), planner)?);
                let plan = Plan::bind(&schedule, block, &signature, planner);
                plan.ok_or_else(|| error!(Internal, "a schedule does not serve the sizes that it was made for"))??
            }
        };
        let mut schedules = lock(&self.schedules);
        schedules.retain(|known| !Arc::ptr_eq(known, &plan.schedule));
        keep(&mut schedules, plan.schedule.clone(), MAX_SCHEDULES);
        drop(schedules);

        let plan = Arc::new(plan);
        if let Some(entry) = self.first.iter().try_fold((signature, plan.clone()), |entry, slot| slot.set(entry).err())
        {
            keep(&mut lock(&self.later), entry, MAX_PLANS - self.first.len());
        }
        Ok(plan)
    }

    fn find_later<'a>(&self, arguments: impl Arguments<'a>) -> Option<Arc<Plan>> {
        let mut later = lock(&self.later);
        let found = later.iter().rposition(|(known, _)| known.fits(arguments.clone()))?;
        later[found..].rotate_left(1);
        later.last().map(|(_, plan)| plan.clone())
    }

    #[cfg(test)]
    pub fn schedule_count(&self) -> usize {
        lock(&self.schedules).len()
    }
}

fn keep<T>(kept: &mut Vec<T>, new: T, most: usize) {
    if kept.len() == most {
        kept.remove(0);
    }
    kept.push(new);
}
