// Signs in with the code that follows the # of the link that `venire view` prints.

if (location.hash && location.hash !== "#main") {
  const form = document.getElementById("sign-in");
  form.elements.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  form.submit();
}
