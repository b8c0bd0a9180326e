export function slug(title) {
  const bare = title.normalize("NFD").replace(/\p{Mark}/gu, "");
  return (bare.toLowerCase().match(/[a-z0-9]+/g) ?? []).join("-");
}
