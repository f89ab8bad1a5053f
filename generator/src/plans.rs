//! Random plans: forced factors, and changes to a plan that only a plan file can make.

use crate::random::Random;
use serde_json::Value;

/// Each factor is left to the planner now and then, and sometimes all are.
pub fn factors(random: &Random) -> String {
    if random.percent(15) {
        return String::new();
    }
    let width: usize = random.pick(&[1, 2, 4, 4, 8, 8, 8, 16]);
    let lanes = random.pick(&[1, 1, width, 1 << random.between(0..=width.ilog2() as usize)]);
    let factors = [
        (85, format!("width={width}")),
        (85, format!("local_lanes={lanes}")),
        (60, format!("layout={}", random.pick(&["aos", "soa", "soa"]))),
        (60, format!("materialise={}", random.pick(&["snapshot", "stream"]))),
        (85, format!("unroll={}", random.pick(&[1, 1, 1, 1, 2, 2, 4, 8]))),
        (50, format!("pipeline={}", random.pick(&["on", "on", "off"]))),
        (30, format!("prefetch={}", random.pick(&["on", "on", "off"]))),
        (40, format!("stores={}", random.pick(&["streaming", "streaming", "cached"]))),
        (50, format!("product_lanes={}", random.pick(&["depth", "depth", "columns"]))),
        (40, format!("tile={}x{}", random.between(1..=4), random.pick(&[1, 2, 4]))),
        (30, format!("block_rows={}", random.pick(&[1, 2, 5, 16]))),
        (60, format!("pack={}", random.pick(&["none", "left", "right", "both", "both"]))),
        (50, format!("dot={}", random.pick(&["on", "on", "off"]))),
        (40, format!("grain={}", random.pick(&[1, 1, 2, 3, 8, 50]))),
    ];
    let kept = factors.into_iter().filter(|&(chance, _)| random.percent(chance));
    kept.map(|(_, factor)| factor).collect::<Vec<_>>().join(",")
}

/// A plan between the two in the reports `least` and `most`, which differ in what they snapshot.
pub fn blend(random: &Random, least: &str, most: &str) -> serde_json::Result<String> {
    let [least, most] = [least, most].map(serde_json::from_str::<Value>);
    let (mut plan, most) = (least?["plan"].take(), most?["plan"].take());
    for (index, phase) in items(&mut plan["phases"]).enumerate() {
        let optional = most["phases"][index]["choices"][0]["snapshots"].as_array();
        for choice in items(&mut phase["choices"]) {
            let extra = optional.into_iter().flatten().filter(|_| random.percent(50));
            let snapshots: Vec<Value> =
                items(&mut choice["snapshots"]).map(Value::take).chain(extra.cloned()).collect();
            choice["snapshots"] = snapshots.into();
            choice["fuse"] = random.percent(50).into();
            choice["merge"] = false.into();
            if let Some(layouts) = choice["layouts"].as_object_mut() {
                layouts.retain(|_, layout| layout == "soa" && random.percent(70));
            }
        }
    }
    Ok(plan.to_string())
}

fn items(array: &mut Value) -> impl Iterator<Item = &mut Value> {
    array.as_array_mut().into_iter().flatten()
}
