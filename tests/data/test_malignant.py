import pytest

from dermtail.data.labels.malignant import is_malignant_name, malignancy, malignant_classes, malignant_sentence
from dermtail.errors import DermtailError

CANCERS = """MEL|bcc|SCC|AK|AKIEC|ACK|SCCKA|MAL_OTH|MM|0_mel|3_MM|nBCC|NMSC|Melanoma|melanoma (less than 0.76 mm)
nodular-melanoma-(nm)|superficial spreading melanoma ssm|Basal_Cell_Carcinoma|BasalCellCarcinoma|basal cell
Squamous cell carcinoma, Invasive|Bowen's disease|lentigo maligna|Merkel|kaposi sarcoma|mycosis-fungoides|metastasis
non-Hodgkin lymphoma|dermatofibrosarcoma protuberans|leukemia cutis|Solar or actinic keratosis|actinic keratoses
Keratoacanthoma|malignant|Cancer|non-melanoma skin cancer|NonMelanomaSkinCancer|non-pigmented BCC|Mélanome|melanoma, NOS
melanoma, not otherwise specified|melanoma in a nevus|Collision - At least one malignant proliferation|nodular BCC
Basal Cell Ca|squamous cell ca|basal cell epithelioma|MM in situ|invasive MM|AFX|EMPD|skin mets|pagetoid reticulosis
non-benign|benign-looking melanoma|Squamous cell ca.|AK/SCC|nevus/melanoma|suspicious for melanoma"""
OTHERS = """NV|BKL|DF|VASC|BEN_OTH|INF|SEK|NEV|UNK|benign|other|0|1|non-melanoma|nonmelanoma|NotMelanoma|non_mel|nonMEL
not malignant|not malignant melanoma|no skin cancer|non-cancerous|not basal cell carcinoma|melanoma negative|cancer-free
melanoma mimic|benign keratosis|seborrheic keratosis|melanocytic nevus|mel. nevus|melanosis|melasma|nevus over 6 mm|6 mm
sarcoidosis|pseudolymphoma|lymphomatoid papulosis|bowenoid papulosis|solar lentigo|basal cell papilloma|back|normal
disseminated actinic porokeratosis|benign juvenile melanoma|non-neoplastic|acanthosis nigricans|dermatofibroma
no signs of malignancy|Not suspicious for melanoma|neither melanoma nor BCC|non-SCC/BCC|not melanoma or BCC|nodular 6 mm
trichoepithelioma|pagetoid Spitz nevus|not basal cell ca|benign-looking nevus|cafe au lait|porokeratosis actinic"""


def names(text):
    return text.replace("\n", "|").split("|")


def test_cancers_are_known_by_their_usual_names():
    assert [name for name in names(CANCERS) if not is_malignant_name(name)] == []


def test_negations_and_look_alikes_are_not_cancers():
    assert [name for name in names(OTHERS) if is_malignant_name(name)] == []


def test_an_unknown_name_is_not_benign():
    assert {malignancy(name) for name in names(CANCERS)} == {True}
    benign = "NV|BKL|DF|VASC|BEN_OTH|INF|SEK|NEV|benign|not malignant|Nævus|seborrheic_keratosis|porokeratosis actinic"
    assert [name for name in names(benign) if malignancy(name) is not False] == []
    unknown = "0|1|positive|invasive|anm|other|UNK|non-melanoma|atypical|dermatofibrosomething else"
    assert [name for name in names(unknown) if malignancy(name) is not None] == []


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        ((), ["SCC", "SCC, invasive"]),
        ("odd", ["Odd"]),
        (["scc,invasive, odd"], ["SCC, invasive", "Odd"]),
        ("SCC; SCC, invasive; Odd", ["SCC", "SCC, invasive", "Odd"]),
        (["SCC,Odd"], ["SCC", "Odd"]),
        (["Odd", "SCC, invasive"], ["SCC, invasive", "Odd"]),
        (["SCC", "invasive"], ["SCC, invasive"]),
    ],
)
def test_commas_are_resolved_against_the_classes(named, expected):
    assert list(malignant_classes(["SCC", "SCC, invasive", "Nevus, Reed", "Odd"], named)) == expected


def test_an_unknown_name_is_refused():
    with pytest.raises(DermtailError, match=r"given as MEL,mell\. Choose from MEL, NV"):
        malignant_classes(["MEL", "NV"], ["MEL,mell"])


def test_the_sentence_names_every_class_and_the_option():
    classes = [f"class {number}" for number in range(40)]
    for malignant in ([], classes[:20], classes):
        sentence = malignant_sentence(classes, malignant)
        assert all(name in sentence for name in [*classes, "--malignant"])
    assert "malignant: MEL. Not malignant: NV, DF." in malignant_sentence(["NV", "MEL", "DF"], ["MEL"])
