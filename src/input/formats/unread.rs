//! Output that people try and that we do not read, with the command that gives a file which we do.

const VPA: &str = "kubectl get vpa -A -o yaml";
const KRR: &str = "krr simple -f csv-raw --fileoutput sizes.csv";
const EXPORT: &str = "k8s-rightsizer export sizes.xlsx";

/// What the text contains, what it therefore is, and the command.
const KNOWN: [(&[&str], &str, &str); 10] = [
    (&["API Version:", "VerticalPodAutoscaler"], "the output of kubectl describe vpa", VPA),
    (&["Container Recommendations:"], "the output of kubectl describe vpa", VPA),
    (&["NAME ", " MODE ", " PROVIDED"], "the table of kubectl get vpa, which shows only first containers", VPA),
    (&["\"Namespaces\"", "\"controllerName\""], "a Goldilocks summary", VPA),
    (&["CPU(cores)", "MEMORY(bytes)"], "the output of kubectl top, which is usage and not advice", EXPORT),
    (&["Result(", "ResourceScan("], "KRR's pprint format", KRR),
    (&["Old Pods", "CPU Diff"], "KRR's table in another form", KRR),
    (&["Robusta", "KRR"], "output of KRR that holds no results that we read", KRR),
    (&["apiVersion", "containers"], "a list of workloads, which have no recommendations", EXPORT),
    (&["Pod Template:", "Containers:"], "the output of kubectl describe, which has no recommendations", EXPORT),
];

/// For a file in which no table was found.
pub fn advice(bytes: &[u8]) -> Option<String> {
    let (opening, ..) = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(1 << 20)]);
    let (_, what, command) = KNOWN.iter().find(|(marks, ..)| marks.iter().all(|mark| opening.contains(mark)))?;
    Some(format!("it is {what}; for a file that can be read, run: {command}"))
}
