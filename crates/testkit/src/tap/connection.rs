//! One tapped connection: frames pass between the driver and the proxy, recorded in order.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::sent::prepared_id;
use super::{Fault, Kind, Sent, State};

const REGISTER: u8 = 0x0B;
const RESULT: u8 = 0x08;

/// How the driver checks for schema agreement, on any connection.
const DRIVER_CHATTER: &str = "SELECT schema_version FROM system.local";

struct Frame {
    /// Version, flags, stream and opcode.
    head: [u8; 5],
    body: Bytes,
}

impl Frame {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut head = [0; 5];
        from.read_exact(&mut head).await?;
        assert!(head[1] & 1 == 0, "the tap cannot read compressed frames");
        let mut body = vec![0; from.read_u32().await? as usize];
        from.read_exact(&mut body).await?;
        let body = body.into();
        Ok(Self { head, body })
    }

    async fn write(&self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let length = (self.body.len() as u32).to_be_bytes();
        to.write_all(&[&self.head[..], &length, &self.body].concat())
            .await
    }

    fn stream(&self) -> i16 {
        i16::from_be_bytes([self.head[2], self.head[3]])
    }

    fn opcode(&self) -> u8 {
        self.head[4]
    }

    /// The id in a successful reply to PREPARE, after any tracing id and warnings.
    fn prepared_id(&self) -> Option<Bytes> {
        let mut body = (self.opcode() == RESULT).then(|| self.body.clone())?;
        if self.head[1] & 0x02 != 0 {
            body.advance(16);
        }
        if self.head[1] & 0x08 != 0 {
            for _ in 0..body.get_u16() {
                let length = body.get_u16();
                body.advance(length.into());
            }
        }
        body.advance(4);
        Some(prepared_id(&mut body))
    }
}

/// What is to be done with the reply on one stream.
struct Awaited {
    preparing: Option<Arc<str>>,
    fault: Option<Fault>,
    forged: Option<Frame>,
}

pub(super) struct Connection {
    node: usize,
    state: Arc<Mutex<State>>,
    awaited: Mutex<HashMap<i16, Awaited>>,
}

impl Connection {
    /// Runs until either end closes.
    pub(super) async fn run(
        node: usize,
        state: Arc<Mutex<State>>,
        mut driver: TcpStream,
        proxy: DuplexStream,
    ) -> io::Result<()> {
        driver.set_nodelay(true)?;
        let (from_driver, mut to_driver) = driver.split();
        let (from_proxy, to_proxy) = tokio::io::split(proxy);
        let (replies, mut due) = mpsc::unbounded_channel::<Frame>();
        let deliver = async {
            while let Some(frame) = due.recv().await {
                frame.write(&mut to_driver).await?;
            }
            Ok(())
        };
        let awaited = Mutex::default();
        let connection = Self {
            node,
            state,
            awaited,
        };
        tokio::select! {
            end = connection.requests(BufReader::new(from_driver), to_proxy) => end,
            end = connection.replies(from_proxy, replies) => end,
            end = deliver => end,
        }
    }

    async fn requests(
        &self,
        mut driver: impl AsyncRead + Unpin,
        mut proxy: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut is_control = false;
        loop {
            let mut frame = Frame::read(&mut driver).await?;
            is_control |= frame.opcode() == REGISTER;
            self.note(&mut frame, is_control);
            frame.write(&mut proxy).await?;
        }
    }

    fn note(&self, frame: &mut Frame, is_control: bool) {
        let state = &mut *self.state.lock();
        let body = frame.body.clone();
        let Some(sent) = Sent::decode(self.node, frame.opcode(), body, &state.texts) else {
            return;
        };
        let mut awaited = Awaited {
            preparing: (sent.kind == Kind::Prepare).then(|| sent.statements[0].text.clone()),
            fault: None,
            forged: None,
        };
        let is_chatter = sent.statements.first().is_some_and(|statement| {
            statement.text.starts_with(DRIVER_CHATTER) || statement.text.starts_with("USE ")
        });
        if !is_control && !is_chatter {
            awaited.fault = (state.pick_fault)(&sent);
            let rules = &mut state.rules[self.node];
            if let Some(mark) = awaited.fault.as_ref().and_then(|it| rules.mark_for(it)) {
                frame.body = [&frame.body[..], &mark].concat().into();
            }
            state.sent.push(sent);
        }
        self.awaited.lock().insert(frame.stream(), awaited);
    }

    async fn replies(
        &self,
        mut proxy: impl AsyncRead + Unpin,
        driver: mpsc::UnboundedSender<Frame>,
    ) -> io::Result<()> {
        loop {
            let frame = Frame::read(&mut proxy).await?;
            let Some(mut awaited) = self.awaited.lock().remove(&frame.stream()) else {
                let _ = driver.send(frame);
                continue;
            };
            if let Some(text) = awaited.preparing.clone()
                && let Some(id) = frame.prepared_id()
            {
                self.state.lock().texts.insert(id, text);
            }
            match awaited.fault {
                Some(Fault::LoseReply) => {}
                Some(Fault::DisconnectApplied) => return Ok(()),
                Some(Fault::DelayReply(delay)) => {
                    let driver = driver.clone();
                    tokio::spawn(async move {
                        tokio::time::sleep(delay).await;
                        let _ = driver.send(frame);
                    });
                }
                Some(Fault::HoldReply) => {
                    let (driver, mut is_released) =
                        (driver.clone(), self.state.lock().is_released.subscribe());
                    tokio::spawn(async move {
                        let _ = is_released.wait_for(|&is_released| is_released).await;
                        let _ = driver.send(frame);
                    });
                }
                // The forged error comes first, and is held until the server has answered.
                Some(Fault::FailApplied(_)) if awaited.forged.is_none() => {
                    let stream = frame.stream();
                    awaited.forged = Some(frame);
                    self.awaited.lock().insert(stream, awaited);
                }
                _ => drop(driver.send(awaited.forged.unwrap_or(frame))),
            }
        }
    }
}
