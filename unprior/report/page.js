// Users' text reaches the page only through textContent and text nodes.
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[‘’ʼ`]/g, "'").replace(/[“”]/g, '"').toLowerCase();

for (const box of document.querySelectorAll(".paraphrases")) {
  const [input, output, body, more, data] = ["input", "output", "tbody", "button", "script"].map((name) => box.querySelector(name));
  const pairs = JSON.parse(data.textContent);
  const texts = pairs.map(([original, paraphrase, route]) => plain(`${original.join("")}\n${paraphrase.join("")}\n${route}`));
  let matching = pairs;

  const show = (count) => {
    for (const [original, paraphrase, route, similarity] of matching.slice(body.rows.length, body.rows.length + count)) {
      const row = body.insertRow();
      for (const [pieces, tag] of [[original, "del"], [paraphrase, "ins"]]) {
        const marked = (piece) => Object.assign(document.createElement(tag), { textContent: piece });
        row.insertCell().append(...pieces.map((piece, index) => (index % 2 ? marked(piece) : piece)));
      }
      row.insertCell().textContent = route;
      row.insertCell().textContent = similarity === null ? "-" : similarity.toFixed(3);
    }
    output.textContent = `${body.rows.length.toLocaleString("en")} of ${matching.length.toLocaleString("en")} distinct pairs`;
    more.hidden = body.rows.length === matching.length;
  };
  const search = () => {
    const words = plain(input.value).split(/\s+/);
    matching = pairs.filter((_, index) => words.every((word) => texts[index].includes(word)));
    body.replaceChildren();
    show(25);
  };
  input.addEventListener("input", search);
  addEventListener("pageshow", () => setTimeout(search)); // after Back, a browser may have filled the box in again
  more.addEventListener("click", () => show(200));
  show(25);
}

// A table that is wider than the window says so, and keeps its rows' names in view.
for (const scroller of document.querySelectorAll(".scroller")) {
  const mark = () => scroller.parentElement.classList.toggle("is-cut", scroller.scrollWidth > scroller.clientWidth + 1);
  addEventListener("resize", mark);
  mark();
}

document.querySelectorAll("section").forEach((section, number) => {
  const line = document.querySelector("nav").appendChild(document.createElement("p"));
  section.querySelectorAll("h2, h3").forEach((heading, place) => {
    heading.id = `part-${number}-${place}`;
    const textContent = heading.firstChild.textContent.split(/, (?=the |drawn )/)[0].trim();
    line.append(Object.assign(document.createElement("a"), { href: `#${heading.id}`, textContent }));
  });
});
