use std::collections::{HashMap, HashSet};

use super::{Change, Finding, Object, Plan, Step, comparing};
use crate::{
    Channel, Client, Error,
    refusal::{ACCESS_REFUSED, COMMAND_INVALID, NOT_FOUND, RESOURCE_LOCKED},
    transport::Connection,
};

type ConfirmResult = (Finding, Option<String>);

/// What a name would stand for, after the changes so far.
#[derive(Clone)]
enum State {
    Missing,
    OnBroker,
    /// The index of the step that creates it.
    Planned(usize),
    /// The user may not ask.
    Hidden(String),
}

/// Judges changes in order. AMQP can't read a declaration back, so one that exists is sent again:
/// the broker then either does nothing, or refuses and names the difference.
pub struct Planner {
    client: Client,
    connection: Connection,
    channel: Channel,
    states: HashMap<Object, State>,
    seen: HashSet<String>,
    plan: Plan,
}

impl Planner {
    pub async fn connect(client: Client) -> Result<Self, Error> {
        let connection = client.connect("plan").await?;
        let channel = connection.channel()?;
        let (states, seen, plan) = Default::default();
        Ok(Self { client, connection, channel, states, seen, plan })
    }

    /// A repeated declaration adds no step.
    pub async fn add(&mut self, change: Change) -> Result<(), Error> {
        change.check()?;
        let is_declaration = !matches!(change, Change::Delete(_) | Change::Other(_));
        if is_declaration && !self.seen.insert(format!("{change:?}")) {
            return Ok(());
        }
        let confirm = match &change {
            Change::Exchange(it) => self.judge(Object::Exchange(it.name.clone()), &change).await?,
            Change::Queue(it) | Change::QueueIfMissing(it) => {
                self.judge(Object::Queue(it.name.clone()), &change).await?
            }
            Change::Bind(destination, binding) => {
                let source = Object::Exchange(binding.exchange.clone());
                Some(self.judge_binding([&source, destination]).await?)
            }
            Change::Delete(object) => {
                self.states.insert(object.clone(), State::Missing);
                self.seen.clear();
                Some((Finding::WouldRun, None))
            }
            Change::Other(_) => Some((Finding::WouldRun, None)),
        };
        self.plan.steps.extend(confirm.map(|(finding, reason)| Step { change, finding, reason }));
        Ok(())
    }

    pub async fn finish(self) -> Plan {
        self.connection.close().await;
        self.plan
    }

    async fn judge(
        &mut self,
        object: Object,
        change: &Change,
    ) -> Result<Option<ConfirmResult>, Error> {
        let accepts_any = matches!(change, Change::QueueIfMissing(_));
        let is_new_name = !self.states.contains_key(&object);
        let conflict = |reason: String| (Finding::Conflict, Some(reason));
        Ok(match self.state_of(&object).await? {
            State::Hidden(reason) => Some((Finding::NotChecked, Some(reason))),
            State::Missing if object.name().starts_with("amq.") => {
                Some(conflict("names that start with amq. are the broker's own".into()))
            }
            State::Missing => {
                self.states.insert(object, State::Planned(self.plan.steps.len()));
                Some((Finding::Create, None))
            }
            State::Planned(_) if object.name().is_empty() => Some((Finding::Create, None)),
            State::Planned(_) if accepts_any => None,
            State::Planned(index) => {
                comparing::between(&self.plan.steps[index].change, change).map(conflict)
            }
            State::OnBroker if accepts_any => is_new_name.then_some((Finding::Exists, None)),
            State::OnBroker => Some(self.declare_again(change).await?),
        })
    }

    async fn declare_again(&mut self, change: &Change) -> Result<ConfirmResult, Error> {
        let Err(error) = change.declare(self.open_channel().await?).await else {
            return Ok((Finding::Exists, None));
        };
        match &error {
            Error::ChannelClosed(reply) if reply.code == ACCESS_REFUSED => Ok((
                Finding::NotChecked,
                Some(format!("it exists, but can't be compared: {reply}")),
            )),
            Error::ChannelClosed(reply) => {
                Ok((Finding::Conflict, Some(comparing::told_by_broker(reply))))
            }
            Error::ConnectionClosed(reply) if reply.code == COMMAND_INVALID => {
                self.connection = self.client.connect("plan").await?;
                Ok((Finding::Conflict, Some(reply.to_string())))
            }
            _ => Err(error),
        }
    }

    /// AMQP can't list bindings. It can only tell that one is bound to fail.
    async fn judge_binding(&mut self, ends: [&Object; 2]) -> Result<ConfirmResult, Error> {
        for end in ends {
            if matches!(self.state_of(end).await?, State::Missing) {
                let reason = format!("the {end} doesn't exist, and isn't declared before it");
                return Ok((Finding::Conflict, Some(reason)));
            }
        }
        Ok((Finding::NotChecked, None))
    }

    async fn state_of(&mut self, object: &Object) -> Result<State, Error> {
        if let Some(state) = self.states.get(object) {
            return Ok(state.clone());
        }
        let channel = self.open_channel().await?;
        let found = match object {
            Object::Queue(name) if name.is_empty() => return Ok(State::Missing),
            Object::Queue(name) => channel.inspect_queue(name).await.map(drop),
            Object::Exchange(name) => channel.inspect_exchange(name).await,
        };
        let state = match found {
            Ok(()) => State::OnBroker,
            Err(Error::ChannelClosed(reply)) if reply.code == RESOURCE_LOCKED => State::OnBroker,
            Err(error) if error.is_missing() => State::Missing,
            Err(Error::ChannelClosed(reply))
                if matches!(reply.code, ACCESS_REFUSED | NOT_FOUND) =>
            {
                State::Hidden(reply.to_string())
            }
            Err(error) => return Err(error),
        };
        self.states.insert(object.clone(), state.clone());
        Ok(state)
    }

    /// Each refusal costs the channel.
    async fn open_channel(&mut self) -> Result<&Channel, Error> {
        if !self.channel.is_open() {
            self.channel = self.connection.channel()?;
        }
        Ok(&self.channel)
    }
}
