//! What runs where, what the reviewed workbook asks for, and what is true of each row.

use std::path::Path;

use calamine::{Reader, Xlsx};
use rust_xlsxwriter::Workbook;

pub const STAGING: &str = "staging-1";
pub const PROD: &str = "prod-1";

/// The columns are the workload, its container, pods, owner and traits; the recommended CPU request, memory request
/// and memory limit; the approval; and the truth, which the workbook does not know. A dash is an empty cell.
///
/// Every container here starts with 20m, 32Mi and a limit of 128Mi. Its pods are real.
const STAGING_ROWS: &str = "
deployment/web          app    2 storefront hpa,pdb      10m  24Mi  96Mi  Yes sound
deployment/cart         app    1 storefront sidecar      10m  24Mi  -     Yes sound
deployment/cart         proxy  1 storefront -            5m   16Mi  -     Yes sound
deployment/checkout     app    1 payments   hungry       10m  16Mi  24Mi  Yes wrong
deployment/reports      app    2 data       peaks        5m   16Mi  24Mi  Yes wrong
deployment/search       app    1 discovery  jvm=64       10m  -     96Mi  Yes sound
deployment/mailer       app    1 messaging  floor        4m   -     -     Yes wrong
deployment/gateway      app    1 platform   meshed       10m  24Mi  -     Yes sound
deployment/dashboards   app    1 platform   helm         10m  24Mi  96Mi  Yes sound
deployment/catalog      app    1 storefront kustomize    10m  24Mi  96Mi  Yes sound
statefulset/orders-db   app    1 payments   -            10m  48Mi  -     Yes sound
cronjob/invoices        app    0 payments   hungry       10m  16Mi  24Mi  Yes wrong
cronjob/sitemap         app    0 storefront -            10m  16Mi  64Mi  Yes sound
";

/// Every container here starts with 500m, 512Mi and a limit of 1Gi. Its pods are simulated.
const PROD_ROWS: &str = "
deployment/web          app    4 storefront hpa,pdb      250m 384Mi 768Mi Yes sound
deployment/web          logs   4 storefront -            50m  64Mi  128Mi Yes sound
deployment/cart         app    3 storefront pdb          200m 256Mi -     Yes sound
deployment/cart         proxy  3 storefront -            50m  64Mi  -     Yes sound
deployment/checkout     app    2 payments   hungry,flux  200m 16Mi  24Mi  Yes wrong
deployment/reports      app    2 data       -            200m 16Mi  24Mi  Yes wrong
deployment/search       app    2 discovery  jvm=512,hpa  300m -     768Mi Yes sound
deployment/indexer      app    1 discovery  jvm=768      300m -     768Mi Yes wrong
deployment/ranking      app    2 discovery  jvm=512      800m 768Mi -     Yes sound
deployment/ledger       app    2 payments   jvm=512,pdb  250m 640Mi 896Mi Yes sound
deployment/ledger       proxy  2 payments   -            50m  64Mi  128Mi Yes sound
deployment/mailer       app    2 messaging  -            100m 128Mi 256Mi Yes sound
deployment/push         app    2 messaging  hpa          200m 256Mi -     Yes sound
deployment/sms          app    1 messaging  pdb          100m 128Mi 256Mi Yes sound
deployment/webhooks     app    2 messaging  -            2m   128Mi -     Yes wrong
deployment/gateway      app    3 platform   hpa,pdb      750m -     -     Yes sound
deployment/gateway      logs   3 platform   -            50m  64Mi  -     Yes sound
deployment/auth         app    2 identity   pdb          200m 256Mi 512Mi Yes sound
deployment/auth         proxy  2 identity   -            50m  64Mi  128Mi Yes sound
deployment/profiles     app    2 identity   hpa          250m 256Mi 512Mi Yes sound
deployment/sessions     app    2 identity   -            100m 768Mi 2Gi   Yes sound
deployment/scheduler    app    1 platform   recreate     100m 256Mi -     Yes sound
deployment/fraud        app    2 payments   -            200m 256Mi 512Mi No  sound
deployment/refunds      app    1 payments   -            100m 128Mi 256Mi -   sound
deployment/exports      app    1 data       -            -    -     -     Yes blank
deployment/exports      logs   1 data       -            50m  64Mi  -     Yes sound
deployment/reviews      app    1 storefront -            -    -     -     -   blank
deployment/coupons      app    1 storefront retired      100m 128Mi -     Yes wrong
deployment/dashboards   app    1 platform   helm         100m 256Mi 512Mi Yes sound
deployment/ingress      app    3 platform   helm         250m 256Mi -     Yes sound
deployment/catalog      app    3 storefront kustomize    200m 256Mi 512Mi Yes sound
deployment/pricing      app    2 storefront kustomize,hpa 250m 256Mi -    Yes sound
deployment/pricing      proxy  2 storefront -            50m  64Mi  -     Yes sound
deployment/shipping     app    2 logistics  chart        200m 256Mi 512Mi Yes sound
deployment/tracking     app    2 logistics  chart        100m 128Mi -     Yes sound
deployment/stock        app    2 logistics  flux,pdb     200m 256Mi 512Mi Yes sound
deployment/stock        logs   2 logistics  -            50m  64Mi  128Mi Yes sound
deployment/labels       app    2 logistics  hungry,flux  100m 16Mi  24Mi  Yes wrong
statefulset/orders-db   app    1 payments   pdb          250m 768Mi -     Yes sound
statefulset/orders-db   stats  1 payments   -            20m  32Mi  -     Yes sound
statefulset/users-db    app    1 identity   -            200m 384Mi -     Yes sound
statefulset/cache       app    1 storefront -            100m 256Mi 512Mi Yes sound
statefulset/queue       app    3 messaging  jvm=512,pdb  300m 640Mi 768Mi Yes sound
statefulset/metrics     app    1 platform   operator     250m 384Mi -     Yes sound
daemonset/log-agent     app    3 platform   -            100m 128Mi 256Mi Yes sound
cronjob/backup          app    0 data       -            200m 256Mi 512Mi Yes sound
cronjob/cleanup         app    0 platform   -            50m  64Mi  128Mi Yes sound
";

#[derive(Clone, Copy)]
pub struct Row {
    pub cluster: &'static str,
    pub kind: &'static str,
    pub name: &'static str,
    pub container: &'static str,
    pub pods: u32,
    owner: &'static str,
    traits: &'static str,
    /// The CPU request, the memory request and the memory limit.
    pub target: [&'static str; 3],
    approval: &'static str,
    pub truth: &'static str,
}

pub fn rows() -> Vec<Row> {
    let parse = |cluster, line: &'static str| {
        let cells = Vec::from_iter(line.split_whitespace().map(|cell| if cell == "-" { "" } else { cell }));
        let [workload, container, pods, owner, traits, cpu, memory, limit, approval, truth] = cells[..] else {
            panic!("{line}")
        };
        let ((kind, name), pods) = (workload.split_once('/').unwrap(), pods.parse().unwrap());
        Row { cluster, kind, name, container, pods, owner, traits, target: [cpu, memory, limit], approval, truth }
    };
    let tables = [(STAGING, STAGING_ROWS), (PROD, PROD_ROWS)].into_iter();
    tables.flat_map(|(cluster, table)| table.trim().lines().map(move |line| parse(cluster, line))).collect()
}

impl Row {
    pub fn key(&self) -> String {
        format!("{} {} {}", self.cluster, self.name, self.container)
    }

    pub fn has(&self, wanted: &str) -> bool {
        self.traits.split(',').any(|one| one == wanted)
    }

    pub fn heap(&self) -> Option<&str> {
        self.traits.split(',').find_map(|one| one.strip_prefix("jvm="))
    }

    pub fn is_from_git(&self) -> bool {
        ["kustomize", "chart", "flux"].iter().any(|source| self.has(source))
    }

    pub fn should_land(&self) -> bool {
        self.approval == "Yes" && self.truth == "sound"
    }

    /// In the order of `target`.
    pub fn current(&self) -> [&'static str; 3] {
        if self.cluster == STAGING { ["20m", "32Mi", "128Mi"] } else { ["500m", "512Mi", "1Gi"] }
    }

    pub fn wanted(&self) -> [&'static str; 3] {
        [0, 1, 2].map(|field| if self.target[field].is_empty() { self.current()[field] } else { self.target[field] })
    }
}

pub fn write(path: &Path, namespace: &str) {
    let mut workbook = Workbook::new();
    workbook.add_worksheet().set_name("Read me").unwrap().write(0, 0, "Owners: approve your rows by Friday.").unwrap();
    let sheet = workbook.add_worksheet().set_name("Sizes").unwrap();
    let header = "Cluster,Namespace,Kind,Workload,Container,Owner,CPU Request,Memory Request,Memory Limit,\
        New CPU Request,New Memory Request,New Memory Limit,Approved";
    sheet.write(0, 0, "Quarterly rightsizing review").unwrap().write_row(2, 0, header.split(',')).unwrap();
    for (number, row) in (3..).zip(rows()) {
        let names = [row.cluster, namespace, row.kind, row.name, row.container, row.owner];
        sheet.write_row(number, 0, [&names[..], &row.current(), &row.target, &[row.approval]].concat()).unwrap();
    }
    workbook.save(path).unwrap();
}

/// A row of a result workbook.
pub struct Answer {
    pub key: String,
    pub status: String,
    /// Its detail and its notes.
    pub words: String,
}

pub fn answers(path: &Path) -> Vec<Answer> {
    let sheets = calamine::open_workbook::<Xlsx<_>, _>(path).unwrap().worksheets();
    let lines = sheets.iter().filter(|(name, _)| name != "Summary").flat_map(|(_, cells)| cells.rows());
    let mut lines = lines.map(|cells| Vec::from_iter(cells.iter().map(ToString::to_string)));
    let header = lines.find(|cells| cells.iter().any(|cell| cell == "Status")).unwrap();
    let columns = |titles: &[&str], cells: &[String]| {
        let chosen = header.iter().zip(cells).filter(|(title, _)| titles.contains(&title.as_str()));
        Vec::from_iter(chosen.map(|(_, cell)| cell.as_str())).join(" ").trim().to_owned()
    };
    lines
        .map(|cells| Answer {
            key: columns(&["Cluster", "Environment", "Workload", "Workload Name", "Container"], &cells),
            status: columns(&["Status", "Reason"], &cells),
            words: columns(&["Detail", "Notes"], &cells),
        })
        .collect()
}
