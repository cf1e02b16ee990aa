"""JUnit XML. It holds a failure or an error exactly when the exit status is not 0."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from venire.cli.ci.result import Result, Section, verdict, visible
from venire.evidence.gate import TOO_LOW, Gate

START = '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="venire '


def as_junit(result: Result) -> str:
    root = Element("testsuites", name=f"venire {result.command}")
    whole = _add(root, "testsuite", name="venire")
    _add_gate(whole, "input", result.gate.about(None), "\n".join(result.notes))
    for section in result.sections:
        _add_section(root, section, result)
    for parent in (root, *root):
        parent.set("tests", str(len(parent.findall(".//testcase"))))
        for name, tag in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
            parent.set(name, str(len(parent.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_section(root: Element, section: Section, result: Result) -> None:
    suite = _add(root, "testsuite", name=section.evaluator)
    gate = result.gate.about(section.evaluator)
    figures = [f"{name}: {value}" for name, value in section.figures.items()]
    figures.append(f"{len(section.quotes):,} of {section.total:,} {result.quoted} are listed.")
    _add_gate(suite, "gate", gate, "\n".join(figures))
    # A row that the gate tolerates must not turn the build red.
    tag = "failure" if any(it.status == TOO_LOW for it in gate.findings) else "skipped"
    seen: Counter[str] = Counter()
    for quote in section.quotes:
        # Viewers follow a test from run to run by its name, and merge those that share one.
        seen[quote.id] += 1
        name = f"row {quote.id}" if seen[quote.id] == 1 else f"row {quote.id} ({seen[quote.id]})"
        case = _add(suite, "testcase", classname=section.evaluator, name=name)
        _add(case, tag, quote.body, message=quote.reason or "The row failed.")


def _add_gate(suite: Element, name: str, gate: Gate, figures: str) -> None:
    case = _add(suite, "testcase", classname=suite.attrib["name"], name=name)
    if gate.findings:
        tag = "failure" if gate.status == TOO_LOW else "error"
        text = "\n".join(map(str, gate.findings))
        _add(case, tag, text, message=str(gate.findings[0]), type=verdict(gate))
    _add(case, "system-out", figures)


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: visible(it) for name, it in attributes.items()})
    element.text = visible(text)
    return element
