//! The example's data, and the answers computed from it in memory.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use query_group::Client;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use scylla::DeserializeRow;

use crate::{Result, progress_bar};

#[derive(DeserializeRow)]
pub(crate) struct Order {
    pub(crate) id: i32,
    pub(crate) customer: i32,
    pub(crate) day: i32,
}

#[derive(DeserializeRow)]
pub(crate) struct Detail {
    pub(crate) product: i32,
    pub(crate) amount: i64,
}

pub(crate) struct Shop {
    orders: Vec<(Order, Vec<Detail>)>,
}

impl Shop {
    /// Some of the orders have no details.
    pub(crate) fn invent(orders: i32) -> Self {
        let mut rng = StdRng::seed_from_u64(1);
        let order = |id| {
            let order = Order {
                id,
                customer: rng.random_range(0..200),
                day: rng.random_range(0..30),
            };
            let details = (0..rng.random_range(0..=10)).map(|_| Detail {
                product: rng.random_range(0..20),
                amount: rng.random_range(1..500),
            });
            (order, details.collect())
        };
        Self {
            orders: (0..orders).map(order).collect(),
        }
    }

    pub(crate) async fn store(&self, db: &Client) -> Result<()> {
        for table in [
            "CREATE TABLE orders (id int PRIMARY KEY, customer int, day int)",
            "CREATE TABLE details (order_id int, line int, product int, amount bigint, PRIMARY KEY (order_id, line))",
        ] {
            db.session().query_unpaged(table, ()).await?;
        }
        let add_order = "INSERT INTO orders (id, customer, day) VALUES (?, ?, ?)";
        let add_detail =
            "INSERT INTO details (order_id, line, product, amount) VALUES (?, ?, ?, ?)";
        let bar = progress_bar(self.orders.len(), "orders loaded");
        for (order, details) in &self.orders {
            db.fire(add_order, (order.id, order.customer, order.day))
                .await?;
            for (line, detail) in (0_i32..).zip(details) {
                db.fire(add_detail, (order.id, line, detail.product, detail.amount))
                    .await?;
            }
            bar.inc(1);
        }
        Ok(db.wait_fired().await?)
    }

    fn pairs(&self) -> impl Iterator<Item = (&Order, &Detail)> {
        self.orders
            .iter()
            .flat_map(|(order, details)| details.iter().map(move |detail| (order, detail)))
    }

    pub(crate) fn amount_per_customer(&self, days: Range<i32>) -> BTreeMap<i32, i64> {
        let mut amounts = BTreeMap::new();
        for (order, detail) in self.pairs().filter(|(order, _)| days.contains(&order.day)) {
            *amounts.entry(order.customer).or_default() += detail.amount;
        }
        amounts
    }

    pub(crate) fn amount_per_product(&self, customers: [i32; 2]) -> BTreeMap<i32, i64> {
        let mut amounts = BTreeMap::new();
        for (_, detail) in self
            .pairs()
            .filter(|(order, _)| customers.contains(&order.customer))
        {
            *amounts.entry(detail.product).or_default() += detail.amount;
        }
        amounts
    }

    pub(crate) fn amount_per_order_by_day(&self, left_out: [i32; 2]) -> BTreeMap<i32, f64> {
        let mut days = BTreeMap::<_, (i64, HashSet<i32>)>::new();
        for (order, detail) in self
            .pairs()
            .filter(|(_, detail)| !left_out.contains(&detail.product))
        {
            let (amount, orders) = days.entry(order.day).or_default();
            *amount += detail.amount;
            orders.insert(order.id);
        }
        days.into_iter()
            .map(|(day, (amount, orders))| (day, amount as f64 / orders.len() as f64))
            .collect()
    }
}
