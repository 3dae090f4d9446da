//! A statement's settings: those set on it, and what they come to with its profile.

use std::sync::Arc;
use std::time::Duration;

use scylla::client::execution_profile::{ExecutionProfile, ExecutionProfileHandle};
use scylla::client::session::Session;
use scylla::policies::load_balancing::LoadBalancingPolicy;
use scylla::policies::retry::RetryPolicy;
use scylla::statement::batch::Batch;
use scylla::statement::prepared::PreparedStatement;
use scylla::statement::unprepared::Statement;
use scylla::statement::{Consistency, SerialConsistency};

/// The settings made on a statement or a batch. The driver has no type or trait for them.
#[derive(Debug, Default)]
pub(crate) struct Overrides<'a> {
    consistency: Option<Consistency>,
    serial_consistency: Option<SerialConsistency>,
    is_idempotent: bool,
    timestamp: Option<i64>,
    timeout: Option<Duration>,
    page_size: Option<i32>,
    retry: Option<&'a Arc<dyn RetryPolicy>>,
    balancer: Option<&'a Arc<dyn LoadBalancingPolicy>>,
    profile: Option<&'a ExecutionProfileHandle>,
}

macro_rules! overrides_from {
    ($type:ty, $page_size:expr) => {
        impl<'a> From<&'a $type> for Overrides<'a> {
            fn from(source: &'a $type) -> Self {
                Self {
                    consistency: source.get_consistency(),
                    serial_consistency: source.get_serial_consistency(),
                    is_idempotent: source.get_is_idempotent(),
                    timestamp: source.get_timestamp(),
                    timeout: source.get_request_timeout(),
                    page_size: $page_size(source),
                    retry: source.get_retry_policy(),
                    balancer: source.get_load_balancing_policy(),
                    profile: source.get_execution_profile_handle(),
                }
            }
        }
    };
}
overrides_from!(Statement, |source: &Statement| Some(source.get_page_size()));
overrides_from!(PreparedStatement, |source: &PreparedStatement| Some(
    source.get_page_size()
));
overrides_from!(Batch, |_| None);

/// Makes the settings of an [`Overrides`] on a statement or a batch, all but its page size.
macro_rules! apply {
    ($overrides:expr, $target:expr) => {{
        let overrides: Overrides = $overrides;
        if let Some(consistency) = overrides.consistency {
            $target.set_consistency(consistency);
        }
        if overrides.serial_consistency.is_some() {
            $target.set_serial_consistency(overrides.serial_consistency);
        }
        $target.set_is_idempotent(overrides.is_idempotent);
        $target.set_timestamp(overrides.timestamp);
        $target.set_request_timeout(overrides.timeout);
        $target.set_retry_policy(overrides.retry.cloned());
        $target.set_load_balancing_policy(overrides.balancer.cloned());
        $target.set_execution_profile_handle(overrides.profile.cloned());
    }};
}

impl Overrides<'_> {
    /// False where it cannot be told: profile handles have no identity.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.profile.is_none() && other.profile.is_none() && self.identity() == other.identity()
    }

    fn identity(&self) -> Identity {
        Identity {
            consistency: self.consistency.map(|level| level as u16),
            serial_consistency: self.serial_consistency.map(|level| level as u16),
            is_idempotent: self.is_idempotent,
            timestamp: self.timestamp,
            timeout: self.timeout,
            page_size: self.page_size,
            policies: [address(self.retry), address(self.balancer), 0],
        }
    }

    fn profile(&self, session: &Session) -> ExecutionProfile {
        self.profile
            .unwrap_or(session.get_default_execution_profile_handle())
            .to_profile()
    }

    pub(crate) fn timeout(&self, session: &Session) -> Option<Duration> {
        self.timeout
            .or_else(|| self.profile(session).get_request_timeout())
    }

    pub(crate) fn consistency(&self, session: &Session) -> Consistency {
        self.consistency
            .unwrap_or_else(|| self.profile(session).get_consistency())
    }

    /// A copy of `prepared` with every setting of `statement`.
    pub(crate) fn copy(statement: &Statement, prepared: &PreparedStatement) -> PreparedStatement {
        let mut copy = prepared.clone();
        apply!(statement.into(), copy);
        copy.set_page_size(statement.get_page_size());
        copy.set_tracing(statement.get_tracing());
        if let Some(listener) = statement.clone().remove_history_listener() {
            copy.set_history_listener(listener);
        }
        copy
    }
}

fn address<T: ?Sized>(policy: Option<&Arc<T>>) -> usize {
    policy.map_or(0, |policy| Arc::as_ptr(policy).addr())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Identity {
    consistency: Option<u16>,
    serial_consistency: Option<u16>,
    is_idempotent: bool,
    timestamp: Option<i64>,
    timeout: Option<Duration>,
    page_size: Option<i32>,
    /// Retry, load balancing and speculative execution, by address.
    policies: [usize; 3],
}

/// Settings with nothing left to a profile. Queries share a request only if they share one of these.
#[derive(Debug)]
pub(super) struct Settings {
    pub(super) consistency: Consistency,
    pub(super) is_idempotent: bool,
    pub(super) timeout: Option<Duration>,
    pub(super) page_size: usize,
    pub(super) balancer: Arc<dyn LoadBalancingPolicy>,
    timestamp: Option<i64>,
    /// A profile of our own that holds the rest, as the user's may be remapped.
    profile: ExecutionProfileHandle,
}

impl Settings {
    fn overrides(&self) -> Overrides<'_> {
        Overrides {
            is_idempotent: self.is_idempotent,
            timestamp: self.timestamp,
            profile: Some(&self.profile),
            ..Overrides::default()
        }
    }

    pub(super) fn apply_to_form(&self, form: &mut PreparedStatement) {
        apply!(self.overrides(), form);
    }

    pub(super) fn apply_to_batch(&self, batch: &mut Batch) {
        apply!(self.overrides(), batch);
    }
}

/// Gives equal settings one address.
#[derive(Debug, Default)]
pub(super) struct SettingsPool(foldhash::HashMap<Identity, Arc<Settings>>);

impl SettingsPool {
    /// A timestamp or a timeout for each call would otherwise grow it for ever.
    const CAPACITY: usize = 1024;

    pub(super) fn resolve(&mut self, own: Overrides, session: &Session) -> Arc<Settings> {
        let profile = own.profile(session);
        let consistency = own.consistency.unwrap_or(profile.get_consistency());
        let retry = own.retry.unwrap_or(profile.get_retry_policy());
        let balancer = own.balancer.unwrap_or(profile.get_load_balancing_policy());
        let full = Overrides {
            consistency: Some(consistency),
            serial_consistency: own.serial_consistency.or(profile.get_serial_consistency()),
            timeout: own.timeout.or(profile.get_request_timeout()),
            retry: Some(retry),
            balancer: Some(balancer),
            ..own
        };
        let mut identity = full.identity();
        identity.policies[2] = address(profile.get_speculative_execution_policy());
        if self.0.len() >= Self::CAPACITY {
            self.0.clear();
        }
        let settings = self.0.entry(identity).or_insert_with(|| {
            let profile = (profile.to_builder())
                .consistency(consistency)
                .serial_consistency(full.serial_consistency)
                .request_timeout(full.timeout)
                .retry_policy(Arc::clone(retry));
            Arc::new(Settings {
                consistency,
                is_idempotent: full.is_idempotent,
                timeout: full.timeout,
                page_size: full.page_size.map_or(0, |size| size as usize),
                balancer: Arc::clone(balancer),
                timestamp: full.timestamp,
                profile: profile.build().into_handle(),
            })
        });
        Arc::clone(settings)
    }
}
