const body = document.querySelector("tbody");
const headings = [...document.querySelectorAll("th")];
const rows = [...body.rows];
const words = new Intl.Collator("en", { numeric: true }).compare;

headings.forEach((heading, column) => {
  heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const isNumber = heading.classList.contains("number");
    const compare = isNumber ? (a, b) => a - b : words;
    const value = (row) => (isNumber ? row.cells[column].dataset.value : row.cells[column].textContent);
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    rows.sort((a, b) => sign * compare(value(a), value(b)));
    body.replaceChildren();
    rows.forEach((row) => body.append(row));
  });
});

document.querySelector("input").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  rows.forEach((row) => {
    row.hidden = !row.textContent.toLowerCase().includes(wanted);
  });
});
