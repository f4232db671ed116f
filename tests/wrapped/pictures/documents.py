"""Uses lxml and regex, in ways that give the same results wherever they run."""

import lxml.html
import regex
from lxml import etree, objectify

_STYLE = """<stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform">
<output method="text"/><template match="/"><value-of select="sum(//tide)"/></template></stylesheet>"""


def use() -> list[object]:
    text = "<?xml version='1.0' encoding='ISO-8859-1'?><ports><tide at='Málaga'>2</tide><tide>3</tide></ports>"
    document = etree.fromstring(text.encode("latin-1"))
    found = regex.fullmatch(r"(?:(?P<word>\p{L}+) ?)+", "ἄλφα beta")
    results = [
        document.xpath("//tide/@at"),
        str(etree.XSLT(etree.fromstring(_STYLE))(document)),
        int(objectify.fromstring(etree.tostring(document)).tide[1]),
        lxml.html.fromstring("<p>high<br>tide &amp; wind").text_content(),
        found and found.capturesdict(),
        regex.findall(r"(?:tide){e<=1}", "tida side wind"),
    ]
    try:
        etree.fromstring("<open>")
    except etree.XMLSyntaxError as error:
        results.append(error.code)
    return results
