import io
import shutil
import statistics
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from worlds import write_csv

from unprior.eval.published import published
from unprior.report.dataset_section import marked
from unprior.store.store import Store

ATTACK = "</script><script>document.title='owned'</script><img src=x onerror=\"document.title='owned'\">"


@pytest.fixture(scope="module")
def browser():
    """Debian's Chromium, which resolves no host."""
    if not shutil.which("chromedriver"):
        pytest.skip("Chromium is not installed (apt install chromium-driver)")
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "disable-background-networking", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SE_AVOID_STATS", "true")
        patch.setenv("SE_OFFLINE", "true")
        with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
            yield driver


def opened(browser):
    browser.get(Path("report.html").absolute().as_uri())
    assert not browser.get_log("browser")  # no script failed, and nothing was asked of the network
    return lambda selector: browser.find_elements(By.CSS_SELECTOR, selector)


def test_runs_are_compared_over_seeds_with_curves_and_a_gallery(project, unprior, browser):
    results = [
        unprior.json("train", "--method", method, "--seed", seed) for method in ("ddg", "plain") for seed in (0, 1)
    ]
    unprior.json("train", "--set", "train.k=1")
    Path("photos").mkdir()
    for image in range(80):
        Image.new("RGB", (100, 50), "teal").save(f"photos/{image}.jpg")
    unprior.json("report", "--photos", "photos")
    find = opened(browser)
    header, *rows = (
        [cell.text for cell in row.find_elements(By.XPATH, "*")] for row in find("section:first-of-type > .wide tr")
    )
    assert [row[0] for row in rows] == [
        "prior",
        "inverted prior",
        "prior by text",
        "updn, ddg, k = 1",
        "updn, ddg, k = 2",
        "updn, plain",
    ]
    for column, key in (("val", "val"), ("test", "test"), ("test at its best epoch (optimistic)", "best_on_test")):
        found = [one["metrics"][key]["accuracy"] for one in results[:2]]
        assert rows[4][header.index(column)] == f"{statistics.mean(found):.2f} ± {statistics.stdev(found):.2f}"
    assert [one.get_attribute("x1") for one in find(".change")] == ["255.0"] * 2  # between epochs 2 and 3 of 4
    assert [len(find(one)) for one in ("polyline", "article", "article .box", "article .answer")] == [6, 12, 36, 180]
    assert [one.text for one in find(".distribution")[0].find_elements(By.CLASS_NAME, "label")] == [
        "train",
        "test",
        *(row[0] for row in rows[3:]),
    ]
    assert all(
        one.value_of_css_property("background-image").startswith('url("data:image/jpeg') for one in find(".frame")[:3]
    )
    assert rows[4][header.index("kept epoch")] == ", ".join(str(one["metrics"]["epoch"]) for one in results[:2])
    best = max(rows[3:], key=lambda row: float(row[header.index("test")].split()[0]))
    assert [one.text for one in find(".best td:first-child")] == [best[0]]
    assert "new losses from epoch 3" in find(".curves")[0].text
    assert len({one.value_of_css_property("stroke-dasharray") for one in find(".curves:first-child polyline")}) == 3
    for article in find("article"):
        truth, given = (
            article.find_element(By.TAG_NAME, "b").text,
            article.find_element(By.CSS_SELECTOR, ".answer span").text,
        )
        assert article.find_element(By.CSS_SELECTOR, ".right, .wrong").text == (
            "✓ right" if given == truth else "✗ wrong"
        )
    for box in find("article .box"):
        label = box.find_element(By.TAG_NAME, "span")
        assert label.rect["y"] >= box.rect["y"] + box.rect["height"] - 3  # these boxes touch the photo's top
    assert find(".frame")[0].value_of_css_property("print-color-adjust") == "exact"
    assert [find(f"{one.get_dom_attribute('href')}")[0].text[:8] for one in find("nav a")][:2] == [
        "Runs on ",
        "Learning",
    ]
    assert "Published" not in find("body")[0].text


def test_paraphrases_are_marked_sorted_and_searchable(project, unprior, browser):
    unprior.json("report", "tiny")
    find = opened(browser)
    similarities = [float(cell.text) for cell in find(".paraphrases td:last-child")]
    assert len(similarities) > 1 and similarities == sorted(similarities)
    find("input")[0].send_keys("SOFA color")
    assert [one.text for one in find("del, ins")] == ["couch", "sofa"]
    assert (len(find(".frame")), len(find(".box"))) == (12, 36)
    browser.get("about:blank")
    browser.back()
    WebDriverWait(browser, 5).until(
        lambda _: (len(find("del, ins")) == 2) == bool(find("input")[0].get_attribute("value"))
    )


@pytest.mark.parametrize("shifted", ["question", "question type"])
def test_charts_group_by_what_the_split_shifts_the_most_shifted_first(project, unprior, browser, shifted):
    """Cats and dogs swap colours, which leaves their type as it was; or else all become blue."""
    for side, colours in (
        ("train", ("red", "green")),
        ("test", ("green", "red") if shifted == "question" else ("blue",) * 2),
    ):
        rows = [(f"What color is the {one}?", colour) for one, colour in zip(("cat", "dog"), colours, strict=True)]
        rows += [("Is it?", "yes"), ("Is it?", "no")] * 2 + [("What is it?", "Red")]
        write_csv(f"{side}.csv", [(image, *row) for image in range(30) for row in rows])
    unprior.json("augment", "tiny.toml", "--stage", "split")
    unprior.json("report", "tiny")
    find = opened(browser)
    captions = [one.text for one in find(".distribution figcaption")]
    first = "what color is the cat" if shifted == "question" else "what color is the"
    assert f"Answers by {shifted}, " in find("body")[0].text and f"{first} shift 100%" in captions[:2]
    assert captions[-1].endswith("shift 0%")
    reds = [one for one in find(".bar i") if one.text.lower().split() in (["red", "100"], ["red", "50"])]
    assert len(reds) > 2 and {one.value_of_css_property("background-color") for one in reds} == {"rgba(212, 61, 42, 1)"}


def test_real_photos_are_drawn_under_their_boxes(project, unprior, browser, real_data):
    with zipfile.ZipFile(real_data / "photos" / "photos.zip") as source, zipfile.ZipFile("real.zip", "w") as few:
        for image, name in enumerate(source.namelist()[:80]):
            few.writestr(f"{image}.jpg", source.read(name))
    unprior.json("train")
    unprior.json("report", "--photos", "real.zip")
    with Image.open(io.BytesIO(opened(browser)("article .frame")[0].screenshot_as_png)) as shown:
        assert len(shown.getcolors(1 << 20)) > 500


def test_a_script_in_a_question_or_an_answer_stays_text(project, unprior, browser):
    for side, images in (("train", range(60)), ("test", range(60, 70))):
        write_csv(f"{side}.csv", [(image, f"Why {ATTACK}?", ATTACK) for image in images])
    unprior.json("augment", "tiny.toml", "--stage", "split")
    write_csv("p.csv", [(row["question_id"], ATTACK) for row in unprior.rows()], ("question_id", "paraphrase"))
    Path("tiny.toml").write_text(f"note = '''{ATTACK}'''\n" + Path("tiny.toml").read_text())
    unprior.json("augment", "tiny.toml", "--set", "paraphrases.file=p.csv")
    unprior.json("train")
    unprior.json("report")
    find = opened(browser)
    assert (browser.title, find("img"), len(find("script"))) == ("tiny · unprior", [], 2)
    assert all(ATTACK in find(one)[0].text for one in ("h4", ".note", ".answer", ".paraphrases td:nth-child(2)"))


def test_counting_shows_accuracy_by_count_and_a_run_without_its_store_still_has_a_table(
    count_project, unprior, browser
):
    by_count = unprior.json("train")["metrics"]["test"]["by_count"]
    unprior.json("train", "--model", "q-only")
    unprior.json("report", "runs")
    text = opened(browser)("body")[0].text.replace(browser.find_element(By.TAG_NAME, "nav").text, "")
    assert " ".join(["scn, plain", *(f"{one:.2f}" for one in by_count.values())]) in text
    assert (text.count("Runs on"), "Answers by concept" in text) == (1, True)
    unprior.json("report", "runs", "--store", "nowhere")
    assert "The store lacks" in Path("report.html").read_text()
    assert "no run" in unprior.error("report", "nothing")


def test_published_figures_go_only_with_an_official_split(project):
    stages = Store().dataset().stages
    assert published(stages) is None
    stages["split"].statistics.update(train=430_000, val=8_183, test=219_928)
    assert published(stages).accuracy["UpDn + DDG"] == 61.14
    stages["split"].origin.settings["scheme"] = "vqa-cp"
    assert published(stages) is None


def test_only_changed_words_are_marked():
    assert marked("Is the big, big Cat up?", "is the big cat down") == ["Is the big, ", "big", " Cat ", "up", "?"]
